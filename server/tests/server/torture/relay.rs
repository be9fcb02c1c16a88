//! A wire that can be cut. What is sent meanwhile arrives once it is mended, as it does over TCP.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

#[derive(Clone, Default)]
pub struct Relay(Arc<AtomicBool>);

impl Relay {
    pub fn cut(&self, is_cut: bool) {
        self.0.store(is_cut, Relaxed);
    }

    /// Gives a port that leads to the port `to`.
    pub fn lead_to(&self, to: u16) -> u16 {
        let (listener, this) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.clone());
        let port = listener.local_addr().unwrap().port();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", to)) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to, this) = (from.try_clone().unwrap(), to.try_clone().unwrap(), this.clone());
                    thread::spawn(move || this.carry(from, to));
                }
            }
        });
        port
    }

    fn carry(&self, mut from: TcpStream, mut to: TcpStream) {
        let mut buffer = [0; 1 << 14];
        drop(to.set_nodelay(true));
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            while self.0.load(Relaxed) {
                thread::sleep(Duration::from_millis(20));
            }
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        drop(to.shutdown(Shutdown::Both));
    }
}
