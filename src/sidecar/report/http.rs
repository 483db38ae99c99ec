//! The health endpoints. They answer from memory and change nothing.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;

use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, spawn_local};

use super::access::has_health_token;
use super::board::Board;
use crate::model::PublicStatus;
use crate::util::clock::{millis, secs};
use crate::util::setting::BadSetting;

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST: usize = 8 << 10;

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn bind(address: SocketAddr) -> Result<TcpListener, BadSetting> {
    match TcpListener::bind(address).await {
        // "All addresses" on a node without IPv6.
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    }
    .map_err(|error| BadSetting::new("--listen", format!("cannot listen on {address}: {error}")))
}

pub async fn serve(
    listener: TcpListener,
    board: Rc<RefCell<Board>>,
    token_files: Rc<[PathBuf]>,
) -> Infallible {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(millis(50)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        // The oldest gives way, so that idle clients cannot lock the kubelet out.
        if open.len() == MAX_CONNECTIONS {
            open.pop_front().inspect(JoinHandle::abort);
        }
        open.push_back(spawn_local(converse(stream, board.clone(), token_files.clone())));
        tokio::task::yield_now().await;
    }
}

async fn converse(stream: TcpStream, board: Rc<RefCell<Board>>, token_files: Rc<[PathBuf]>) {
    let service = service_fn(|request: hyper::Request<_>| {
        board.borrow_mut().update_ages();
        let board = board.borrow();
        let with_names = board.names_are_public || has_health_token(request.headers(), &token_files);
        let response = answer(request.method(), request.uri().path(), &board, with_names);
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(secs(2))
        .max_buf_size(MAX_REQUEST)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    let _ = tokio::time::timeout(secs(10), connection).await;
}

fn answer(method: &Method, path: &str, board: &Board, with_names: bool) -> Response<String> {
    let verdict = |good| if good { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let (code, content_type, body) = match path.trim_end_matches('/') {
        _ if method != Method::GET => (StatusCode::METHOD_NOT_ALLOWED, TEXT, "only GET\n".into()),
        "/livez" if board.is_wedged() => (verdict(false), TEXT, "the main loop has stopped\n".into()),
        "/livez" => (StatusCode::OK, TEXT, "ok\n".into()),
        "/readyz" => (verdict(board.passes_probe()), TEXT, reasons(board, with_names)),
        "/status" => (StatusCode::OK, JSON, status(board, with_names)),
        "/metrics" => (StatusCode::OK, OPENMETRICS, board.metrics.encode(with_names)),
        _ => (StatusCode::NOT_FOUND, TEXT, "try /livez, /readyz, /status or /metrics\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = code;
    for (name, value) in [(CONTENT_TYPE, content_type), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (ALLOW, "GET")] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn status(board: &Board, with_names: bool) -> String {
    let json = match with_names {
        true => serde_json::to_string(&board.status),
        false => serde_json::to_string(&PublicStatus::of(&board.status)),
    };
    json.unwrap_or_default() + "\n"
}

fn reasons(board: &Board, with_names: bool) -> String {
    let mut text = format!("{}\n", board.status.state.name());
    for condition in &board.status.conditions {
        let detail = if with_names { &condition.message } else { condition.severity.name() };
        let _ = writeln!(text, "{}: {detail}", condition.reason);
    }
    text
}
