//! Whether this host's API server has connected to every member.
//!
//! Its gRPC clients, one for each resource, redial a dead address with a back-off of up to two minutes, and
//! losing their last connection does not hurry them. If the old member left as soon as the new one served,
//! the API server would have none. The kernel's table of connections shows how far the clients have come.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use super::{Member, Observation, service};
use crate::model::MemberId;

/// How long a new member is waited for: gRPC's longest back-off, with its jitter.
/// A client that has not connected by then does not list the member.
const PATIENCE: Duration = Duration::from_secs(150);
/// The difference in connections that is ignored: etcd dials itself, and a warden dials each URL of a member.
const SLACK: usize = 3;
/// The fewest connections that suggest an API server, which has dozens. Other tools are not waited for.
const MIN_API_SERVER_CONNECTIONS: usize = 10;
/// The state of an established connection in `/proc/net/tcp`.
const ESTABLISHED: &str = "01";

/// The number of this host's connections to each address.
type Table = BTreeMap<SocketAddr, usize>;

#[derive(Default)]
pub struct Connections {
    /// Whether each member is healthy, and since when it has been so.
    health: BTreeMap<MemberId, (bool, Instant)>,
}

impl Connections {
    /// A member that has clearly fewer of this host's connections than another, and may yet get them.
    pub fn unconnected(&mut self, seen: &Observation) -> Option<MemberId> {
        self.lagging(seen, Instant::now(), read_table)
    }

    fn lagging(&mut self, seen: &Observation, now: Instant, table: impl Fn() -> Table) -> Option<MemberId> {
        let health_since = |member: &Member| match self.health.get(&member.id) {
            Some(&(healthy, since)) if healthy == member.healthy => (healthy, since),
            _ => (member.healthy, now),
        };
        self.health = seen.members.iter().map(|member| (member.id, health_since(member))).collect();

        // A member counts before it is healthy, so that it has been reported by the time that it is.
        let is_new = |member: &&Member| {
            !member.voter || self.health.get(&member.id).is_some_and(|(_, since)| now < *since + PATIENCE)
        };
        let mut new = seen.own_members().filter(is_new).peekable();
        // The table is long on a busy host, so a steady cluster does not read it.
        new.peek()?;
        let (table, own_ip) = (table(), seen.listener?.ip());
        let count = |member: &Member| {
            let addresses = member.client_urls.iter().filter_map(|url| service::address_of(url));
            let leads_there = |dialled: &SocketAddr| {
                let ip = |at: SocketAddr| if at.ip().is_loopback() { own_ip } else { at.ip() };
                addresses.clone().any(|at| (ip(at), at.port()) == (ip(*dialled), dialled.port()))
            };
            table.iter().filter(|(dialled, _)| leads_there(dialled)).map(|(_, count)| count).sum::<usize>()
        };
        let most = seen.members.iter().map(count).max().filter(|most| *most >= MIN_API_SERVER_CONNECTIONS)?;
        new.find(|member| count(member) + SLACK < most).map(|member| member.id)
    }
}

fn read_table() -> Table {
    let read = |file| std::fs::read_to_string(file).unwrap_or_default();
    parse_table(&["/proc/net/tcp", "/proc/net/tcp6"].map(read).concat())
}

fn parse_table(text: &str) -> Table {
    let remote = |line: &str| {
        let mut fields = line.split_whitespace().skip(2);
        let ((ip, port), ESTABLISHED) = (fields.next()?.split_once(':')?, fields.next()?) else {
            return None;
        };
        Some(SocketAddr::new(parse_ip(ip)?.to_canonical(), u16::from_str_radix(port, 16).ok()?))
    };
    let mut table = Table::new();
    text.lines().filter_map(remote).for_each(|address| *table.entry(address).or_default() += 1);
    table
}

/// Parses an address from `/proc/net/tcp`, which has each 32-bit word in the machine's byte order.
fn parse_ip(hex: &str) -> Option<IpAddr> {
    let word = |at: usize| Some(u32::from_str_radix(hex.get(at * 8..at * 8 + 8)?, 16).ok()?.to_ne_bytes());
    if hex.len() == 8 {
        return word(0).map(IpAddr::from);
    }
    <[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].concat()).ok().map(IpAddr::from)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    fn table(to_first: usize, to_second: usize) -> impl Fn() -> Table {
        let at = |address: &str| address.parse().unwrap();
        move || Table::from([(at("127.0.0.1:2379"), to_first), (at("192.0.2.2:2379"), to_second)])
    }

    fn pair() -> Observation {
        Observation { listener: "192.0.2.1:2390".parse().ok(), ..Observation::example(2) }
    }

    #[test]
    fn a_new_member_is_waited_for_until_the_clients_have_come_or_never_will() {
        let (mut connections, now) = (Connections::default(), Instant::now());
        assert_eq!(connections.lagging(&pair(), now, table(70, 40)), Some(MemberId(1)));
        assert_eq!(connections.lagging(&pair(), now, table(70, 69)), None);
        assert_eq!(connections.lagging(&pair(), now, table(6, 0)), None);
        assert_eq!(connections.lagging(&pair(), now + PATIENCE, table(70, 0)), None);
    }

    #[test]
    fn a_slow_learner_is_waited_for_throughout_and_anew_once_it_serves() {
        let (mut connections, mut seen, now) = (Connections::default(), pair(), Instant::now());
        (seen.members[1].voter, seen.members[1].healthy) = (false, false);
        for (seen, at) in [(&seen, now), (&seen, now + PATIENCE), (&pair(), now + PATIENCE * 2)] {
            assert_eq!(connections.lagging(seen, at, table(70, 0)), Some(MemberId(1)));
        }
    }

    #[test]
    fn the_kernel_shows_a_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let _connection = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        // The table is no snapshot: one read may skip a line while other connections come and go.
        assert!((0..20).any(|_| read_table().get(&listener.local_addr().unwrap()) == Some(&1)));
    }
}
