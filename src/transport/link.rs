//! One connection, driven by the call that is using it. With a task of its own, as is usual, each call and each
//! token would be handed back and forth between tasks, and often between cores.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use http_body_util::Full;
use hyper::client::conn::http1::{self, Connection, SendRequest};
use tokio::task::unconstrained;

use super::dial::Wire;

pub struct Link {
    pub sender: SendRequest<Full<Bytes>>,
    pub opened_at: Instant,
    /// `None` once it has closed.
    connection: Option<Connection<Box<dyn Wire>, Full<Bytes>>>,
    bell: Arc<Bell>,
    waker: Waker,
}

/// The two halves of hyper's client wake each other. While the caller is here to see it, that need not reach the scheduler.
#[derive(Default)]
struct Bell {
    has_rung: AtomicBool,
    absent_caller: AtomicWaker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.has_rung.store(true, SeqCst);
        self.absent_caller.wake();
    }
}

impl Link {
    pub async fn over(wire: Box<dyn Wire>) -> hyper::Result<Box<Self>> {
        let ((sender, connection), bell) = (http1::handshake(wire).await?, Arc::<Bell>::default());
        Ok(Box::new(Self {
            sender,
            opened_at: Instant::now(),
            connection: Some(connection),
            waker: bell.clone().into(),
            bell,
        }))
    }

    /// Works the connection until `wanted`, which only it can bring about, is ready.
    pub fn poll<T>(&mut self, caller: &Context, wanted: impl FnMut(&mut Context) -> Poll<T>) -> Poll<T> {
        // In a task that has used up its turn, it would ring the bell for ever.
        let mut wanted = pin!(unconstrained(poll_fn(wanted)));
        loop {
            self.bell.absent_caller.take();
            self.work();
            let result = wanted.as_mut().poll(&mut Context::from_waker(&self.waker));
            if result.is_ready() {
                return result;
            }
            self.bell.absent_caller.register(caller.waker());
            if !self.bell.has_rung.swap(false, SeqCst) {
                return Poll::Pending;
            }
        }
    }

    /// Whether it could take another request.
    pub fn is_free(&mut self) -> bool {
        self.bell.absent_caller.take();
        if !self.sender.is_ready() {
            self.work();
        }
        self.sender.is_ready()
    }

    /// A server may answer first, and read the rest of the request afterwards.
    pub fn close_when_written(mut self: Box<Self>) {
        let (Some(connection), Ok(executor)) = (self.connection.take(), tokio::runtime::Handle::try_current()) else {
            return;
        };
        executor.spawn(tokio::time::timeout(super::LONGEST_SILENCE, connection));
    }

    fn work(&mut self) {
        self.bell.has_rung.store(false, SeqCst);
        let context = &mut Context::from_waker(&self.waker);
        // A task that has used up its turn would otherwise miss that the server has hung up, and take the request for sent.
        // The connection's errors reach the caller through its request.
        self.connection.take_if(|connection| pin!(unconstrained(connection)).poll(context).is_ready());
    }
}
