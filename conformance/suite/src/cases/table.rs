//! Each trace must equal its snapshot, on every link.

use crate::{fixture::*, traces};

cases!(
    #[case(Required, "EP-7 EP-8 EP-9 EP-10 EP-13 EP-14 EP-15 EP-16 EP-17 EP-18 EP-19 EP-39 EP-40 EP-42")]
    fn calls_when_unconnected() {
        traces::check_ep_calls(UNC);
    }

    #[case(Required, "EP-7 EP-8 EP-9 EP-10 EP-13 EP-14 EP-15 EP-16 EP-17 EP-18 EP-19 EP-39 EP-40 EP-42")]
    fn calls_when_reserved() {
        traces::check_ep_calls(RES);
    }

    #[case(Required, "EP-9 EP-11 EP-12 EP-16 EP-20 EP-39 EP-40")]
    fn calls_when_passive_pending() {
        traces::check_ep_calls(PAS);
    }

    #[case(Optional, "EP-11 EP-12 EP-16 EP-21 EP-39 EP-40")]
    fn calls_when_tentative() {
        traces::check_ep_calls(TEN);
    }

    #[case(Required, "EP-7 EP-10 EP-13 EP-14 EP-16 EP-29")]
    fn calls_when_active_pending() {
        traces::check_ep_calls(ACT);
    }

    #[case(Required, "EP-10 EP-13 EP-14 EP-16 EP-29")]
    fn calls_when_completion_pending() {
        traces::check_ep_calls(CMP);
    }

    #[case(Required, "EP-5 EP-13 EP-14 EP-15 EP-16 EP-17 EP-18")]
    fn calls_when_connected() {
        traces::check_ep_calls(CON);
    }

    #[case(Required, "EP-13 EP-14 EP-16 EP-17 EP-18 EP-44")]
    fn calls_when_disconnect_pending() {
        traces::check_ep_calls(DPE);
    }

    #[case(Required, "EP-13 EP-14 EP-15 EP-16 EP-17 EP-18")]
    fn calls_when_disconnected() {
        traces::check_ep_calls(DIS);
    }

    #[case(Ruling, "EP-20 EP-21 EP-22 EP-23 EP-25 EP-26 EP-27 EP-28 EP-29 EP-30 EP-31 EP-32 EP-33")]
    fn ep_events() {
        traces::check("ep_events");
    }

    #[case(Ruling, "EVD-6 EVD-12 EVD-18 EVD-19 EVD-20 EVD-21 EVD-26")]
    fn evd_calls() {
        traces::check("evd_calls");
    }

    #[case(Ruling, "CNO-2 CNO-3 CNO-6 CNO-7 CNO-8 CNO-11 CNO-13")]
    fn cno_calls() {
        traces::check("cno_calls");
    }

    #[case(Ruling, "EP-22 EP-27 CR-5")]
    fn connect() {
        traces::check("connect");
    }

    #[case(Ruling, "EP-23 EP-46 CR-6")]
    fn reject() {
        traces::check("reject");
    }

    #[case(Ruling, "EP-25 EP-28 EP-33")]
    fn timeout() {
        traces::check("timeout");
    }

    #[case(Ruling, "EP-44 EP-30")]
    fn graceful_disconnect() {
        traces::check("graceful_disconnect");
    }

    #[case(Ruling, "EP-45 EP-47")]
    fn abrupt_disconnect() {
        traces::check("abrupt_disconnect");
    }

    #[case(Ruling, "EP-31 DTO-15 DTO-16")]
    fn broken() {
        traces::check("broken");
    }

    #[case(Ruling, "TC-1 TC-2 TC-4 TC-6")]
    fn target_completion() {
        traces::check("target_completion");
    }

    #[case(Ruling, "CNT-1 CNT-5 CNT-7 CNT-8")]
    fn rma_counters() {
        traces::check("rma_counters");
    }

    #[case(Ruling, "MRB-1 MRB-2 MRB-3 MRB-4 MRB-7")]
    fn multi_receive() {
        traces::check("multi_receive");
    }
);
