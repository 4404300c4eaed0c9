//! Loopback ports that stay free until a child binds them.
//!
//! A port from `bind(0)` can be assigned to any outgoing connection once it is released. These come from below the
//! ephemeral range instead, in blocks that a process claims with a file lock.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, TcpListener, UdpSocket},
    ops::Range,
    sync::Mutex,
};

const PORTS: Range<u16> = 20_000..30_000;
const BLOCK_SIZE: u16 = 50;

struct PortReservations {
    locks: Vec<File>,
    unused: Range<u16>,
}

static CLAIMED: Mutex<PortReservations> = Mutex::new(PortReservations { locks: Vec::new(), unused: 0..0 });

/// Reserves a port that is free for TCP and UDP. No process gets it from this function again while this one runs.
///
/// # Panics
/// When all 10,000 are taken, or the user's cache directory cannot be written.
pub fn reserve_port() -> u16 {
    let mut claimed = CLAIMED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    loop {
        if let Some(port) = claimed.unused.find(|&port| is_free(port)) {
            return port;
        }
        let directory = crate::programs::get_cache_directory().join("ports");
        let _ = fs::create_dir_all(&directory);
        let block = PORTS.step_by(BLOCK_SIZE.into()).find_map(|first| {
            let lock = File::create(directory.join(first.to_string())).ok()?;
            lock.try_lock().ok().map(|()| (first, lock))
        });
        let Some((first, lock)) = block else { panic!("cannot lock a block of ports in {}", directory.display()) };
        claimed.locks.push(lock);
        claimed.unused = first..first + BLOCK_SIZE;
    }
}

fn is_free(port: u16) -> bool {
    let address = (Ipv4Addr::LOCALHOST, port);
    // A child being forked by another thread shares these sockets, but only until its exec.
    TcpListener::bind(address).is_ok() && UdpSocket::bind(address).is_ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_port_is_returned_twice_across_blocks() {
        let ports: std::collections::HashSet<_> = (0..120).map(|_| super::reserve_port()).collect();
        assert_eq!(ports.len(), 120);
    }
}
