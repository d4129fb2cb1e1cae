//! A TCP proxy on loopback that can be cut, as by a network that drops every packet, or slowed.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    is_over: bool,
    /// Of each connection, in each direction.
    bytes_per_second: Option<u32>,
    sockets: Vec<TcpStream>,
}

impl Proxy {
    pub(crate) fn to(target: &str) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), target.to_owned());
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !state.lock().unwrap().is_over)
            {
                let Ok(far) = TcpStream::connect(&target) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let [from, to, kept] =
                        [from, to, from].map(|socket| socket.try_clone().unwrap());
                    to.set_nodelay(true).unwrap();
                    state.lock().unwrap().sockets.push(kept);
                    let state = state.clone();
                    thread::spawn(move || relay(from, to, &state));
                }
            }
        });
        proxy
    }

    pub(crate) fn slow_to(&self, bytes_per_second: u32) {
        self.state.lock().unwrap().bytes_per_second = Some(bytes_per_second);
    }

    /// Nothing passes, not even that the other side has closed.
    pub(crate) fn cut(&self) {
        self.state.lock().unwrap().is_cut = true;
    }

    /// The connections from before are reset, since they have lost bytes.
    pub(crate) fn heal(&self) {
        let mut state = self.state.lock().unwrap();
        for socket in state.sockets.drain(..) {
            _ = socket.shutdown(Shutdown::Both);
        }
        state.is_cut = false;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.lock().unwrap().is_over = true;
        self.heal();
        _ = TcpStream::connect(self.address);
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, state: &Mutex<State>) {
    let (mut buffer, is_cut) = ([0; 16 << 10], || state.lock().unwrap().is_cut);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        if !is_cut() && to.write_all(&buffer[..count]).is_err() {
            break;
        }
        let rate = state.lock().unwrap().bytes_per_second;
        if let Some(rate) = rate {
            thread::sleep(Duration::from_secs(count as u64) / rate);
        }
    }
    if !is_cut() {
        _ = to.shutdown(Shutdown::Both);
    }
}
