//! A connection that a busy server reads less often.
//!
//! Being woken for each token is most of what a model's stream costs. So while many connections are open, an answer
//! that trickles in is left to gather in the kernel, and is read a few tokens at a time.

use std::io::{self, IoSlice, Read};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};

/// Up to this many open connections, each is read at once.
const FEW: usize = 16;
/// An answer trickles once this many of its parts have come, each at least `APART` after the last that counted.
const PARTS: u8 = 5;
const APART: Duration = Duration::from_millis(10);
/// Leaves a loaded server room to stay under 100 ms of added delay.
const GATHER_FOR: Duration = Duration::from_millis(64);
/// Reads fall on a beat, so that one waking serves many sockets.
const BEAT: Duration = Duration::from_millis(8);
/// This much is read without waiting, so a large answer is not slowed.
const PLENTY: i32 = 16 << 10;

/// The time of the first beat. Each socket holds a copy, which counts them.
#[derive(Clone)]
pub struct Crowd(Arc<Instant>);

impl Default for Crowd {
    fn default() -> Self {
        Self(Arc::new(Instant::now()))
    }
}

impl Crowd {
    fn next_read(&self) -> Instant {
        let now = Instant::now();
        now + GATHER_FOR - Duration::from_nanos_u128((now - *self.0).as_nanos() % BEAT.as_nanos())
    }
}

pub struct Socket {
    tcp: TcpStream,
    crowd: Crowd,
    /// Of the present answer: how many parts have counted, and when the last did.
    parts: u8,
    counted_at: Instant,
    /// While it gathers: the time of the next read.
    pause: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    pub fn new(tcp: TcpStream, crowd: Crowd) -> Self {
        Self { tcp, crowd, parts: 0, counted_at: Instant::now(), pause: None }
    }

    fn count_part(&mut self) {
        let now = Instant::now();
        if now >= self.counted_at + APART {
            (self.parts, self.counted_at) = (self.parts.saturating_add(1), now);
        }
        if self.parts >= PARTS && Arc::strong_count(&self.crowd.0) > FEW {
            wake_for(&self.tcp, PLENTY);
            self.pause = Some(Box::pin(tokio::time::sleep_until(self.crowd.next_read())));
        }
    }

    fn stop_gathering(&mut self) {
        self.parts = 0;
        if self.pause.take().is_some() {
            wake_for(&self.tcp, 1);
        }
    }
}

/// Has the kernel report the socket as readable only once it holds this many bytes, or has closed.
#[cfg(target_os = "linux")]
fn wake_for(tcp: &TcpStream, bytes: libc::c_int) {
    let (socket, size) = (std::os::fd::AsRawFd::as_raw_fd(tcp), size_of_val(&bytes) as libc::socklen_t);
    // SAFETY: the socket is open, and the option is an `int`. A kernel that refuses only wakes us more often.
    unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, (&raw const bytes).cast(), size) };
}

#[cfg(not(target_os = "linux"))]
fn wake_for(_: &TcpStream, _: i32) {}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if let Poll::Ready(result) = Pin::new(&mut this.tcp).poll_read(context, buffer) {
            if this.pause.is_none() {
                this.count_part();
            }
            return Poll::Ready(result);
        }
        let Some(pause) = &mut this.pause else { return Poll::Pending };
        ready!(pause.as_mut().poll(context));
        // Past tokio, which has not been told that there is anything to read.
        match (&*socket2::SockRef::from(&this.tcp)).read(buffer.initialize_unfilled()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                this.stop_gathering();
                Poll::Pending
            }
            result => {
                buffer.advance(result?);
                if buffer.remaining() > 0 {
                    pause.as_mut().reset(this.crowd.next_read());
                }
                Poll::Ready(Ok(()))
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.stop_gathering();
        Pin::new(&mut self.tcp).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(context)
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
