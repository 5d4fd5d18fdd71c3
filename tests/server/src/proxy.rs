//! A proxy that stands before a real server and breaks requests on demand.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clickhouse::Client;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

const CLOSE: &str = "Connection: close";

/// What happens to one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The server carries it out, and the client's connection closes without the reply.
    LostReply,
    /// The server gets this share of the body, and then both connections close.
    CutBody(f64),
    /// The server carries it out, and the client never hears.
    Stall,
    /// The server gets it only after this time.
    Delay(Duration),
    /// The server never sees it; the client gets this status and text.
    Answer(u16, &'static str),
    /// The server is told to send its status before the outcome, so that an error comes after a 200.
    EarlyStatus,
    /// The server gets only the few parameters of the URL that chproxy passes on.
    DropSettings,
}

/// A request that reached the proxy.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// The path and the query string.
    pub target: String,
    /// The lines of the headers.
    pub headers: Vec<String>,
    /// The body, as it was sent.
    pub body: Vec<u8>,
}

impl Request {
    /// Whether it carries commits.
    pub fn is_insert(&self) -> bool {
        self.parameter("query").is_some_and(|query| query.starts_with("INSERT"))
    }

    /// A parameter of the query string, still encoded.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.target.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }
}

type Decide = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

struct State {
    /// The servers, which take turns.
    upstreams: VecDeque<SocketAddr>,
    decide: Decide,
    peak_memory: u64,
}

/// Listens until it is dropped.
pub struct Proxy {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    task: JoinHandle<()>,
}

impl Proxy {
    /// Starts one that passes everything on to this server.
    pub async fn start(server: &crate::Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("a bound port");
        let state = Arc::new(Mutex::new(State {
            upstreams: [server.address()].into(),
            decide: Box::new(|_| None),
            peak_memory: 0,
        }));
        let shared = Arc::clone(&state);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(serve(client, Arc::clone(&shared)));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { address, state, task }
    }

    /// A client that goes through the proxy.
    pub fn client(&self) -> Client {
        Client::default().with_url(self.url())
    }

    /// Where it listens.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// From now on, this function decides on each request.
    pub fn decide(&self, decide: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        self.state.lock().unwrap().decide = Box::new(decide);
    }

    /// Gives each of the next inserts one of these faults, and gathers every insert from now on.
    pub fn break_inserts(&self, faults: impl IntoIterator<Item = Fault>) -> Arc<Mutex<Vec<Request>>> {
        let mut faults = Vec::from_iter(faults).into_iter();
        let inserts = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&inserts);
        self.decide(move |request| {
            request.is_insert().then(|| seen.lock().unwrap().push(request.clone()))?;
            faults.next()
        });
        inserts
    }

    /// The most bytes of memory that the server has reported for one request, since the last call.
    pub fn take_peak_memory(&self) -> u64 {
        std::mem::take(&mut self.state.lock().unwrap().peak_memory)
    }

    /// Follows the server to the address that it has after a restart.
    pub fn move_to(&self, server: &crate::Server) {
        self.balance([server]);
    }

    /// From now on, these servers take turns, whether they run or not. As with a TCP load balancer, a server's turn
    /// lasts until the client closes its connection.
    pub fn balance<'a>(&self, servers: impl IntoIterator<Item = &'a crate::Server>) {
        self.state.lock().unwrap().upstreams = servers.into_iter().map(crate::Server::address).collect();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// One request; both connections close after it.
async fn serve(client: TcpStream, state: Arc<Mutex<State>>) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let (mut head, body) = read_message(&mut client).await?;
    let target = head[0].split(' ').nth(1).unwrap_or_default().to_owned();
    let request = Request { target, headers: head[1..].to_vec(), body };
    let (upstream, fault) = {
        let mut state = state.lock().unwrap();
        let upstream = state.upstreams[0];
        state.upstreams.rotate_left(usize::from(head.iter().any(|line| line.eq_ignore_ascii_case(CLOSE))));
        (upstream, (state.decide)(&request))
    };
    if let Some(Fault::Answer(status, text)) = fault {
        return client.write_all(&message(&[format!("HTTP/1.1 {status} Proxy")], text.as_bytes())).await;
    }
    if let Some(Fault::Delay(delay)) = fault {
        tokio::time::sleep(delay).await;
    }

    if fault == Some(Fault::DropSettings) {
        let kept = ["query", "database", "default_format", "decompress", "result_overflow_mode"];
        let kept = kept.map(|name| request.parameter(name).map(|value| format!("{name}={value}&")));
        head[0] = head[0].replace(&request.target, &format!("/?{}", String::from_iter(kept.into_iter().flatten())));
    }

    let mut server = BufReader::new(TcpStream::connect(upstream).await?);
    if fault == Some(Fault::EarlyStatus) {
        let early = "send_progress_in_http_headers=1&http_headers_progress_interval_ms=1&interactive_delay=1000";
        head[0] = head[0].replace("wait_end_of_query=1", "wait_end_of_query=0");
        head[0] = head[0].replace("send_progress_in_http_headers=0", early);
        server.write_all(&message(&head, &request.body)).await?;
        let mut reply = Vec::new();
        server.read_to_end(&mut reply).await?;
        assert!(reply.starts_with(b"HTTP/1.1 200"), "the outcome came before the status");
        return client.write_all(&reply).await;
    }
    let forwarded = message(&head, &request.body);
    if let Some(Fault::CutBody(share)) = fault {
        let withheld = (request.body.len() as f64 * (1.0 - share)).ceil() as usize;
        return server.write_all(&forwarded[..forwarded.len() - withheld]).await;
    }
    server.write_all(&forwarded).await?;
    let (head, body) = read_message(&mut server).await?;
    let memory = head.iter().find_map(|line| line.split_once(r#""memory_usage":""#)?.1.split('"').next()?.parse().ok());
    if let Some(memory) = memory {
        let peak = &mut state.lock().unwrap().peak_memory;
        *peak = u64::max(*peak, memory);
    }
    match fault {
        Some(Fault::LostReply) => Ok(()),
        Some(Fault::Stall) => client.read_u8().await.map(drop),
        _ => client.write_all(&message(&head, &body)).await,
    }
}

/// The first line and the headers, without those on the body's length; and the body.
async fn read_message(stream: &mut BufReader<TcpStream>) -> io::Result<(Vec<String>, Vec<u8>)> {
    let (mut head, mut body) = (Vec::new(), Vec::new());
    let mut is_chunked = false;
    loop {
        let line = read_line(stream).await?;
        match line.to_ascii_lowercase().split_once(": ") {
            _ if line.is_empty() => break,
            Some(("content-length", length)) => body.resize(length.parse().map_err(io::Error::other)?, 0),
            Some(("transfer-encoding", _)) => is_chunked = true,
            Some(("keep-alive", _)) => {}
            _ => head.push(line),
        }
    }
    stream.read_exact(&mut body).await?;
    while is_chunked {
        let length = usize::from_str_radix(&read_line(stream).await?, 16).map_err(io::Error::other)?;
        let start = body.len();
        body.resize(start + length, 0);
        stream.read_exact(&mut body[start..]).await?;
        read_line(stream).await?;
        is_chunked = length > 0;
    }
    Ok((head, body))
}

async fn read_line(stream: &mut BufReader<TcpStream>) -> io::Result<String> {
    let mut line = String::new();
    match stream.read_line(&mut line).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line.trim_end().to_owned()),
    }
}

fn message(head: &[String], body: &[u8]) -> Vec<u8> {
    let head = head.iter().filter(|line| !line.to_ascii_lowercase().starts_with("connection: "));
    let head = Vec::from_iter(head.cloned()).join("\r\n");
    let head = format!("{head}\r\n{CLOSE}\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}
