//! Creating, querying and modifying an endpoint.

use crate::fixture::*;

cases!(
    #[case(Required, "EP-1 EP-5")]
    fn default_attributes_are_usable() {
        let (near, far) = (Side::near(), Side::far());
        let [a, b] = [near, far].map(|side| side.end_from(NewEp { attr: None, ..side.new_ep() }));
        let param = a.param();
        assert_eq!((State(param.ep_state), param.pz_handle), (UNC, near.pz.raw()));
        let evds = [param.recv_evd_handle, param.request_evd_handle, param.connect_evd_handle];
        assert_eq!(evds, [a.recv.raw(), a.request.raw(), a.conn.raw()]);
        assert!(param.srq_handle.is_null() && param.ep_attr.service_type == DAT_SERVICE_TYPE_RC);
        // dapltest creates its EPs from the defaults that it has queried.
        NewEp { attr: Some(param.ep_attr), ..near.new_ep() }.create()?;
        connect(a, b);
        a.reaches(b);
        a.read(1, b.slot(1).remote())?;
        a.request.done(1);
    }

    #[case(Required, "EP-2")]
    fn unwanted_streams_need_no_evd() {
        let (near, far, none) = (Side::near(), Side::far(), Evd::default());
        NewEp { recv: none, request: none, conn: none, ..near.new_ep() }.create()?.free()?;
        let (a, b) = (
            near.end_from(NewEp { recv: none, ..near.new_ep() }),
            far.end_from(NewEp { request: none, ..far.new_ep() }),
        );
        connect(a, b);
        a.reaches(b);
        disconnect(a, b);
    }

    #[case(Ruling, "EP-2")]
    fn evds_need_their_flags_and_connecting_needs_one() {
        let side = Side::near();
        let (new, to) = (side.new_ep(), side.listen().to);
        NewEp { recv: new.conn, ..new }.create().fails(INVALID_HANDLE);
        NewEp { request: new.conn, ..new }.create().fails(INVALID_HANDLE);
        NewEp { conn: new.recv, ..new }.create().fails(INVALID_HANDLE);
        for incomplete in [NewEp { conn: Evd::default(), ..new }, NewEp { pz: Pz::default(), ..new }] {
            let ep = incomplete.create()?;
            assert!(ep.connect(to).is_err(), "an incomplete EP connected");
            assert_eq!(ep.status()?.0, UNC);
        }
    }

    #[case(Required, "EP-3")]
    fn bad_attributes_are_refused() {
        let (new, limits) = (Side::near().new_ep(), provider().ia);
        type Change<'a> = &'a dyn Fn(&mut DAT_EP_ATTR);
        let changes: [(&str, Change); 8] = [
            ("a negative Recv depth", &|attr| attr.max_recv_dtos = -1),
            ("a negative segment count", &|attr| attr.max_request_iov = -1),
            ("too many segments", &|attr| {
                attr.max_recv_iov = limits.max_iov_segments_per_dto.saturating_add(1)
            }),
            ("too deep a queue", &|attr| attr.max_request_dtos = limits.max_dto_per_ep.saturating_add(1)),
            ("too many Reads in", &|attr| {
                attr.max_rdma_read_in = limits.max_rdma_read_per_ep_in.saturating_add(1)
            }),
            ("too many Reads out", &|attr| {
                attr.max_rdma_read_out = limits.max_rdma_read_per_ep_out.saturating_add(1)
            }),
            ("an unknown service type", &|attr| attr.service_type = 77),
            ("solicited requests", &|attr| attr.request_completion_flags = SOLICITED),
        ];
        for (what, change) in changes {
            let result = new.with(change).create();
            assert!(result.is_err_and(|ret| ret.code() == INVALID_PARAMETER), "{what}: {result:?}");
        }
    }

    #[case(Required, "EP-3")]
    fn attributes_survive_creation_and_connecting() {
        let set = |attr: &mut DAT_EP_ATTR| {
            (attr.max_message_size, attr.max_rdma_size, attr.max_recv_dtos, attr.max_recv_iov) =
                (3000, 5000, 11, 3);
            (attr.max_rdma_read_in, attr.max_rdma_read_out) = (3, 2);
        };
        let (a, b) = (Side::near().end_with(set), Side::far().end_with(set));
        let check = |end: End| {
            let attr = end.param().ep_attr;
            assert_eq!(
                (attr.max_message_size, attr.max_rdma_size, attr.max_recv_dtos, attr.max_recv_iov),
                (3000, 5000, 11, 3)
            );
            assert_eq!((attr.max_rdma_read_in, attr.max_rdma_read_out), (3, 2));
            assert!(attr.max_request_dtos >= DEPTH && attr.max_request_iov >= 4);
        };
        check(a);
        connect(a, b);
        check(a);
        check(b);
    }

    #[case(Ruling, "EP-4 APP-8")]
    fn size_limits_and_zero_segment_limits_do_not_bind() {
        let sloppy = |attr: &mut DAT_EP_ATTR| {
            (attr.max_message_size, attr.max_rdma_size, attr.max_rdma_read_iov, attr.max_rdma_write_iov) =
                (0, 16, 0, 0);
        };
        let (a, b) = connect(Side::near().end_with(sloppy), Side::far().end_with(sloppy));
        a.ep.post_write(&[a.slot(1).local(), a.slot(2).local()], b.mem.remote(), 1, 0)?;
        a.read(2, b.slot(2).remote())?;
        a.request.done(1);
        a.request.done(2);
        a.reaches(b);
    }

    #[case(Required, "EP-6")]
    fn status_reports_idle_queues() {
        let (a, b) = connected();
        assert_eq!(a.ep.status()?, (CON, DAT_TRUE, DAT_TRUE));
        a.recv(1)?;
        assert_eq!(a.ep.status()?, (CON, DAT_FALSE, DAT_TRUE));
        b.send(1)?;
        a.recv.done(1);
        a.stall(b);
        assert_eq!(a.ep.status()?, (CON, DAT_TRUE, DAT_FALSE));
    }

    #[case(Required, "GEN-4 EP-22")]
    fn query_reports_both_addresses() {
        let (a, b) = ends();
        let listener = b.side.listen();
        listener.join(a, b);
        for (end, peer) in [(a, b), (b, a)] {
            assert_eq!(Address::read(end.param().local_ia_address_ptr).ip(), end.side.address.ip());
            assert_eq!(Address::read(end.param().remote_ia_address_ptr).ip(), peer.side.address.ip());
        }
        assert_eq!([a.param().remote_port_qual, b.param().local_port_qual], [listener.to.qualifier; 2]);
    }

    #[case(Required, "EP-37 EP-40")]
    fn modify_changes_only_the_masked_fields() {
        let (mut a, b) = ends();
        let (mut param, old) = (a.param(), a.recv);
        a.recv = a.side.evd(DAT_EVD_DTO_FLAG);
        (param.recv_evd_handle, param.pz_handle) = (a.recv.raw(), a.side.ia.pz()?.raw());
        (param.ep_attr.max_recv_dtos, param.ep_attr.max_rdma_read_in) = (2 * DEPTH, 1);
        a.ep.modify(DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, param)?;
        let now = a.param();
        assert_eq!((now.recv_evd_handle, now.pz_handle), (a.recv.raw(), a.side.pz.raw()));
        assert_eq!((now.ep_attr.max_recv_dtos, now.ep_attr.max_rdma_read_in), (2 * DEPTH, 4));
        old.free()?;
        (0..2 * DEPTH as u64).try_for_each(|id| a.recv(id))?;
        connect(a, b);
        b.send(0)?;
        a.recv.done(0);
    }

    #[case(Required, "EP-37 EP-38")]
    fn some_fields_never_change() {
        let end = Side::near().end();
        for mask in [
            DAT_EP_FIELD_IA_HANDLE,
            DAT_EP_FIELD_EP_STATE,
            DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR,
            DAT_EP_FIELD_LOCAL_PORT_QUAL,
            DAT_EP_FIELD_REMOTE_IA_ADDRESS_PTR,
            DAT_EP_FIELD_REMOTE_PORT_QUAL,
            DAT_EP_FIELD_SRQ_HANDLE,
            1 << 40,
        ] {
            end.ep.modify(mask, end.param()).fails(INVALID_PARAMETER);
        }
    }

    #[case(Ruling, "EP-37")]
    fn modify_applies_all_or_nothing() {
        let end = Side::near().end();
        let (mut param, other) = (end.param(), end.side.evd(DAT_EVD_DTO_FLAG));
        (param.recv_evd_handle, param.ep_attr.max_request_dtos) = (other.raw(), -1);
        end.ep
            .modify(DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS, param)
            .fails(INVALID_PARAMETER);
        assert_eq!(end.param().recv_evd_handle, end.recv.raw());
        other.free()?;
    }

    #[case(Required, "EP-39 PZ-1")]
    fn new_pz_governs_the_memory() {
        let (a, old) = ends();
        let side = old.side.other_pz();
        old.ep.modify(DAT_EP_FIELD_PZ_HANDLE, DAT_EP_PARAM { pz_handle: side.pz.raw(), ..old.param() })?;
        let (a, b) = connect(a, End { side, mem: side.mem(16 * KIB, ALL), ..old });
        a.reaches(b);
        a.read(1, old.slot(1).remote())?;
        a.request.ends(1, REMOTE_ACCESS);
    }

    #[case(Required, "EP-39")]
    fn recvs_from_the_old_pz_fail() {
        let (a, b) = ends();
        b.recv(1)?;
        b.ep.modify(DAT_EP_FIELD_PZ_HANDLE, DAT_EP_PARAM { pz_handle: b.side.ia.pz()?.raw(), ..b.param() })?;
        connect(a, b);
        a.send(1)?;
        b.recv.ends(1, LOCAL_PROTECTION);
        b.slot(1).is_untouched();
    }

    #[case(Optional, "EP-41")]
    fn recv_mode_is_fixed_by_the_first_recv() {
        need_completion_flag(SOLICITED);
        let end = Side::near().end();
        let set_mode = |mode| {
            let mut param = end.param();
            param.ep_attr.recv_completion_flags = mode;
            end.ep.modify(DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS, param)
        };
        set_mode(SOLICITED)?;
        end.recv.wait(0, 2).fails(INVALID_STATE);
        end.recv(1)?;
        set_mode(THRESHOLD).fails(INVALID_STATE);
    }

    #[case(Ruling, "EP-43")]
    fn undocumented_fields_change_until_connecting() {
        let (a, b) = ends();
        let mut param = a.param();
        (param.ep_attr.srq_soft_hw, param.ep_attr.max_rdma_read_iov, param.ep_attr.max_rdma_write_iov) =
            (9, 1, 2);
        let masks = [
            DAT_EP_FIELD_COMM,
            DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW,
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV,
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV,
        ];
        masks.iter().try_for_each(|&mask| a.ep.modify(mask, param))?;
        let attr = a.param().ep_attr;
        assert_eq!((attr.srq_soft_hw, attr.max_rdma_read_iov, attr.max_rdma_write_iov), (9, 1, 2));
        connect(a, b);
        for mask in masks {
            a.ep.modify(mask, param).fails(INVALID_STATE);
        }
    }

    /// `dapltest -T L` does this.
    #[case(Ruling, "RULING-6")]
    fn connection_evd_may_belong_to_another_open() {
        let (near, conn) = (Side::near(), Side::near().evd(DAT_EVD_CONNECTION_FLAG));
        let (a, b) = connect(near.end_from(NewEp { conn, ..near.new_ep() }), Side::far().end());
        disconnect(a, b);
        a.ep.free()?;
        conn.free()?;
    }
);
