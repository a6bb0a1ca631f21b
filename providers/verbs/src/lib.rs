//! `librudapl-verbs.so.2`: DAT over libibverbs and rdma_cm.
//!
//! `rudapl-core` has the rules; this crate is mechanism. [`adapter`] joins the two, [`post`] and [`complete`] are the
//! data path, [`handshake`] and [`close`] a connection's ends, and [`sys`] is the only caller of C.

mod adapter;
mod bind;
mod capabilities;
mod close;
mod complete;
mod cq_set;
mod datagram;
mod endpoint;
mod events;
mod handshake;
mod inbox;
mod link;
mod number_map;
mod port;
mod post;
mod registrar;
mod send_queue;
mod settings;
mod shortage;
mod slots;
mod srq;
mod sys;
mod wire;
mod work_id;

rudapl_provider::export!(adapter::Verbs);
rudapl_provider::private_heap!();
