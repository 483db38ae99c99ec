//! Stands between the sidecar and a real server, to add faults and to count requests.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::http;

pub enum Treatment {
    Pass,
    /// Passes on this request in its place.
    PassAs(String),
    /// Gets this URL in its place, as the API server's pod proxy does: with every header but `Authorization`.
    PassToPod(String),
    /// Passes it on without this field of its body.
    PassWithout(&'static str),
    Reply(u16, String),
    /// Answers 429 as the API server's flow control does, with this many seconds in `Retry-After`.
    Throttle(u64),
    Hang,
    /// Passes it on after this time, unless the caller has hung up.
    Delay(Duration),
    /// Sends the head of the reply, and then nothing: a watch that has died unnoticed.
    Mute,
    Close,
    AddHeader(&'static str),
    Rewrite(Box<dyn FnOnce(&mut Value)>),
}

/// Gets a request as `GET /path?query`.
type Rule = dyn Fn(&str) -> Treatment + Send + Sync;

struct Shared {
    upstream: String,
    client: Mutex<reqwest::blocking::Client>,
    rule: Mutex<Arc<Rule>>,
    requests: Mutex<Vec<String>>,
    writes: Mutex<Vec<(Instant, String, Value)>>,
    abandoned: Mutex<Vec<String>>,
    open: Mutex<Vec<Weak<TcpStream>>>,
}

pub struct Proxy {
    pub address: String,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn start(ip: &str, upstream: &str) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let shared = Arc::new(Shared {
            upstream: upstream.into(),
            client: Mutex::new(http().timeout(None).pool_max_idle_per_host(0).build().unwrap()),
            rule: Mutex::new(Arc::new(|_| Treatment::Pass)),
            requests: Mutex::default(),
            writes: Mutex::default(),
            abandoned: Mutex::default(),
            open: Mutex::default(),
        });
        let weak = Arc::downgrade(&shared);
        std::thread::spawn(move || {
            while let (Ok((stream, _)), Some(shared)) = (listener.accept(), weak.upgrade()) {
                let stream = Arc::new(stream);
                shared.open.lock().unwrap().push(Arc::downgrade(&stream));
                std::thread::spawn(move || shared.relay(&stream));
            }
        });
        Self { address, shared }
    }

    /// Spares both sides a TLS handshake for each request.
    #[allow(dead_code, reason = "for the soak and the benchmarks")]
    pub fn reuse_connections(&self) {
        *self.shared.client.lock().unwrap() = http().timeout(None).build().unwrap();
    }

    /// For requests from now on.
    pub fn treat(&self, rule: impl Fn(&str) -> Treatment + Send + Sync + 'static) {
        *self.shared.rule.lock().unwrap() = Arc::new(rule);
    }

    pub fn heal(&self) {
        self.treat(|_| Treatment::Pass);
    }

    /// Ends the requests that are open, watches among them.
    pub fn cut(&self) {
        for stream in self.shared.open.lock().unwrap().drain(..).filter_map(|stream| stream.upgrade()) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    /// Every request but GET, with its body.
    pub fn writes(&self) -> Vec<(String, Value)> {
        self.shared
            .writes
            .lock()
            .unwrap()
            .iter()
            .map(|(_, request, body)| (request.clone(), body.clone()))
            .collect()
    }

    /// Those since the last call, each with its time.
    #[allow(dead_code, reason = "for the soak")]
    pub fn take_writes(&self) -> Vec<(Instant, String, Value)> {
        std::mem::take(&mut self.shared.writes.lock().unwrap())
    }

    /// The delayed requests whose caller hung up.
    pub fn abandoned(&self) -> Vec<String> {
        self.shared.abandoned.lock().unwrap().clone()
    }

    pub fn requests(&self, prefix: &str) -> Vec<String> {
        self.shared
            .requests
            .lock()
            .unwrap()
            .iter()
            .filter(|request| request.starts_with(prefix))
            .cloned()
            .collect()
    }
}

/// A relay's thread can outlive its test. A rule that holds the API server would then keep that running.
impl Drop for Proxy {
    fn drop(&mut self) {
        self.treat(|_| Treatment::Close);
    }
}

impl Shared {
    fn relay(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        let head: Vec<_> =
            (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let Some((request, _)) = head.first().and_then(|line| line.rsplit_once(' ')) else { return Ok(()) };
        let headers = || head.iter().skip(1).filter_map(|line| line.split_once(": "));
        let length = headers()
            .find(|(name, _)| name.eq_ignore_ascii_case("content-length"))
            .map_or(0, |(_, n)| n.parse().unwrap());
        let mut body = vec![0; length];
        reader.read_exact(&mut body)?;
        self.requests.lock().unwrap().push(request.into());
        if !request.starts_with("GET") {
            self.writes.lock().unwrap().push((
                Instant::now(),
                request.into(),
                serde_json::from_slice(&body).unwrap_or_default(),
            ));
        }

        let rule = self.rule.lock().unwrap().clone();
        let treatment = rule(request);
        drop(rule);
        let (mut passed, mut extra, mut rewrite) = (request.to_owned(), String::new(), None);
        let mut pod = None;
        match treatment {
            Treatment::Pass => {}
            Treatment::PassAs(other) => passed = other,
            Treatment::PassWithout(field) => {
                let mut object: serde_json::Map<_, _> = serde_json::from_slice(&body)?;
                object.remove(field);
                body = serde_json::to_vec(&object)?;
            }
            Treatment::Reply(status, body) => {
                return write!(stream, "HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n{body}");
            }
            Treatment::PassToPod(url) => pod = Some(url),
            Treatment::Throttle(seconds) => {
                let head = format!("HTTP/1.1 429 -\r\nConnection: close\r\nRetry-After: {seconds}");
                return write!(stream, "{head}\r\n\r\nToo many requests, please try again later.\n");
            }
            Treatment::Hang => return reader.read_to_end(&mut body).map(drop),
            Treatment::Mute => {
                write!(stream, "HTTP/1.1 200 -\r\nConnection: close\r\n\r\n")?;
                return reader.read_to_end(&mut body).map(drop);
            }
            Treatment::Delay(pause) => {
                stream.set_read_timeout(Some(pause))?;
                if stream.peek(&mut [0]).is_ok() {
                    self.abandoned.lock().unwrap().push(request.into());
                    return Ok(());
                }
            }
            Treatment::Close => return Ok(()),
            Treatment::AddHeader(header) => extra = format!("{header}\r\n"),
            Treatment::Rewrite(edit) => rewrite = Some(edit),
        }
        let (method, path) = passed.split_once(' ').unwrap();
        let client = self.client.lock().unwrap().clone();
        let url = pod.clone().unwrap_or_else(|| format!("{}{path}", self.upstream));
        let forward = client.request(method.parse().unwrap(), url).body(body);
        let forward = headers()
            .filter(|(name, _)| {
                !["host", "accept-encoding", "content-length"].contains(&&*name.to_ascii_lowercase())
            })
            .filter(|(name, _)| pod.is_none() || !name.eq_ignore_ascii_case("authorization"))
            .fold(forward, |to, (name, value)| to.header(name, value));
        let mut reply = forward.send().map_err(io::Error::other)?;
        for (name, value) in reply.headers().iter().filter(|(name, _)| name.as_str().starts_with("x-consul"))
        {
            extra += &format!("{name}: {}\r\n", value.to_str().unwrap());
        }
        stream.write_all(
            format!("HTTP/1.1 {} -\r\nConnection: close\r\n{extra}\r\n", reply.status().as_u16()).as_bytes(),
        )?;
        if let Some(edit) = rewrite.filter(|_| reply.status().is_success()) {
            let mut json = reply.json().map_err(io::Error::other)?;
            edit(&mut json);
            return stream.write_all(json.to_string().as_bytes());
        }
        io::copy(&mut reply, &mut stream).map(drop)
    }
}
