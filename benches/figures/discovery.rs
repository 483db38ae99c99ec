//! What a consumer on another node sees of one service.

use std::net::{TcpStream, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use reqwest::Url;

use crate::support::*;

const EVERY: Duration = Duration::from_millis(20);

/// How many instances there were, from each moment on. A failed read counts as none.
pub struct Series(pub Vec<(Duration, usize)>);

impl Series {
    /// The time with any instance missing.
    pub fn gap(&self, instances: usize) -> Duration {
        self.0.windows(2).filter(|pair| pair[0].1 < instances).map(|pair| pair[1].0 - pair[0].0).sum()
    }
}

/// Asks the agent at `agent` for as long as `work` takes. Returns what `?passing` said, and what DNS said.
/// `lookup` is `service/NAME`, or `connect/NAME` for its proxies.
pub fn watch(agent: &Url, lookup: &str, work: impl FnOnce()) -> [Series; 2] {
    let (began, done) = (Instant::now(), AtomicBool::new(false));
    let sample = |count: &dyn Fn() -> Option<usize>| {
        let mut series = Vec::new();
        while !done.load(Ordering::Relaxed) {
            let asked_at = Instant::now();
            let instances = count().unwrap_or(0);
            series.push((began.elapsed(), instances));
            std::thread::sleep(EVERY.saturating_sub(asked_at.elapsed()));
        }
        Series(series)
    };
    let token = std::env::var("CONSUL_HTTP_TOKEN").unwrap_or_default();
    let (client, ip) = (http().build().unwrap(), agent.host_str().unwrap());
    let request =
        || client.get(format!("{agent}v1/health/{lookup}?passing")).header("X-Consul-Token", &token);
    let passing = || Some(request().send().ok()?.text().ok()?.matches("\"Checks\":[").count());
    std::thread::scope(|scope| {
        let threads = [scope.spawn(|| sample(&passing)), scope.spawn(|| sample(&|| resolve(ip, lookup)))];
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.store(true, Ordering::Relaxed);
        worked.unwrap();
        threads.map(|thread| thread.join().unwrap())
    })
}

/// The number of addresses.
fn resolve(ip: &str, lookup: &str) -> Option<usize> {
    const ONE_QUESTION_AND_ONE_OPTION: [u8; 12] = [0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1];
    const ANY_IN: [u8; 4] = [0, 255, 0, 1];
    // Without it Consul gives three records at most.
    const LARGE_REPLIES: [u8; 11] = [0, 0, 41, 0x7f, 0xff, 0, 0, 0, 0, 0, 0];
    let mut query = ONE_QUESTION_AND_ONE_OPTION.to_vec();
    for label in lookup.rsplit('/').chain(["consul", ""]) {
        query.push(label.len().try_into().ok()?);
        query.extend(label.bytes());
    }
    query.extend(ANY_IN.into_iter().chain(LARGE_REPLIES));
    let socket = UdpSocket::bind("0.0.0.0:0").ok()?;
    socket.set_read_timeout(Some(secs(2))).ok()?;
    socket.connect((ip, 8600)).ok()?;
    socket.send(&query).ok()?;
    let mut head = [0; 12];
    socket.recv(&mut head).ok()?;
    Some(u16::from_be_bytes([head[6], head[7]]).into())
}

/// Sends the number of passing instances at each answer to a blocking query. A failed read counts as none.
fn follow(agent: &str, lookup: &str, began: Instant, seen: &Sender<(Duration, usize)>) {
    let token = std::env::var("CONSUL_HTTP_TOKEN").unwrap_or_default();
    let (client, mut index) = (http().timeout(secs(60)).build().unwrap(), String::from("0"));
    loop {
        let request = client.get(format!("{agent}/v1/health/{lookup}?passing&wait=30s&index={index}"));
        let answer = request.header("X-Consul-Token", &token).send().ok().and_then(|reply| {
            Some((reply.headers().get("X-Consul-Index")?.to_str().ok()?.to_owned(), reply.text().ok()?))
        });
        let _ = seen
            .send((began.elapsed(), answer.as_ref().map_or(0, |it| it.1.matches("\"Checks\":[").count())));
        if answer.is_none() {
            std::thread::sleep(EVERY);
        }
        index = answer.map_or_else(|| "0".into(), |(next, _)| next);
    }
}

/// For the cluster's benchmark: watches until standard input ends. Prints the gap in seconds, and the time for
/// which `port` was closed. With no `instances` to expect, the gap means nothing. Each change goes to standard error.
pub fn print_gaps(agent: &str, lookup: &str, instances: &str, port: &str) {
    let (instances, port) = (instances.parse().unwrap(), port.parse().unwrap());
    let (began, began_at, mut open) = (Instant::now(), jiff::Timestamp::now(), Series(Vec::new()));
    let ((sender, answers), agent, lookup) = (channel(), agent.to_owned(), lookup.to_owned());
    std::thread::spawn(move || follow(&agent, &lookup, began, &sender));
    let input = std::thread::spawn(|| std::io::read_to_string(std::io::stdin()));
    while !input.is_finished() {
        let is_open = TcpStream::connect_timeout(&port, 5 * EVERY).is_ok();
        open.0.push((began.elapsed(), is_open.into()));
        std::thread::sleep(2 * EVERY);
    }
    let passing = Series(answers.try_iter().collect());
    for run in passing.0.chunk_by(|a, b| a.1 == b.1) {
        eprintln!("{:.6} the caller sees {} of {instances}", began_at + run[0].0, run[0].1);
    }
    for end in [passing.0.first(), passing.0.last()] {
        assert_eq!(end.unwrap().1, instances, "all must be there before and after");
    }
    println!("{:.3} {:.3}", passing.gap(instances).as_secs_f64(), open.gap(1).as_secs_f64());
}
