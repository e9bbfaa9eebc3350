use std::net::IpAddr;

use async_trait::async_trait;
use rutter_core::Permission::{self, Host, PrivateHost};
use tokio::io::{AsyncReadExt, DuplexStream, duplex};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::target::is_private;
use super::*;

#[derive(Default)]
struct Listed {
    grants: Vec<Permission>,
    asked: Mutex<Vec<Permission>>,
}

#[async_trait]
impl Gate for Listed {
    async fn permits(&self, wanted: Permission) -> bool {
        self.asked.lock().push(wanted.clone());
        wanted.is_among(&self.grants)
    }
}

fn allowing(grant: Permission) -> Listed {
    Listed { grants: vec![grant], ..Listed::default() }
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

async fn ask(allowed: &str, env: Env, request: &str) -> (DuplexStream, JoinHandle<Option<String>>) {
    let (mut client, stream) = duplex(1 << 20);
    client.write_all(request.as_bytes()).await.unwrap();
    let unknown: Lookup = |_| Box::pin(async { Err(io::Error::other("no such name")) });
    (
        client,
        tokio::spawn(serve_by(
            unknown,
            stream,
            Arc::new(allowing(Host(allowed.into()))),
            Arc::new(env),
            None,
        )),
    )
}

async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        bytes.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8(bytes).unwrap()
}

async fn rest(mut stream: impl AsyncRead + Unpin) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

#[test]
fn a_host_has_one_spelling() {
    let normal = |name| Target::new(name, 80).map(|target| target.to_string());
    assert_eq!(normal("A.Example.").unwrap(), "a.example:80");
    assert_eq!(normal("bücher.example").unwrap(), "xn--bcher-kva.example:80");
    assert_eq!(normal("[0:0::1]").unwrap(), "[::1]:80");
    for name in ["127.1", "0x7f.0.0.1", "0177.0.0.1", "2130706433", "[::ffff:7f00:1]"] {
        assert_eq!(normal(name).unwrap(), "127.0.0.1:80");
    }
    for name in ["", ".", "*.example", "%2a.example", "a..example", "a b", "u@a.example", &"a".repeat(254)] {
        assert_eq!(normal(name), None, "{name}");
    }
}

#[test]
fn addresses_are_classed() {
    let private = "0.0.0.0 10.1.2.3 100.64.0.1 100.127.0.1 127.0.0.2 169.254.1.1 172.31.0.1 192.168.0.1 224.0.0.1 \
                   255.255.255.255 :: ::1 fd00::1 fe80::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:7f00:1::";
    let public = "100.128.0.1 172.32.0.1 203.0.113.1 2001:db8::1 ::ffff:203.0.113.1 64:ff9b::cb00:7101";
    for (addresses, expected) in [(private, true), (public, false)] {
        for address in addresses.split(' ') {
            assert_eq!(is_private(address.parse().unwrap()), expected, "{address}");
        }
    }
}

#[tokio::test]
async fn a_name_is_judged_before_its_lookup_and_again_if_it_is_private() {
    let (name, env) = (|| "a.example:443".to_owned(), Env::default());
    let target = Target::new("a.example", 443).unwrap();
    let [public, private]: [IpAddr; 2] = ["203.0.113.1", "10.0.0.1"].map(|text| text.parse().unwrap());
    let finds = |found: Vec<IpAddr>| |_| async { Ok(found) };

    let never = |_| async { panic!("the name was looked up") };
    let route = target.route_by(never, true, &Listed::default(), &env).await;
    assert!(matches!(route, Err(Refusal::Denied(Host(_)))));

    let gate = allowing(Host(name()));
    let route = target.route_by(finds(vec![public]), true, &gate, &env).await;
    assert!(matches!(route, Ok(Route::Direct(addresses)) if addresses == [(public, 443).into()]));
    let refusal = target.route_by(finds(vec![public, private]), true, &gate, &env).await.unwrap_err();
    assert!(refusal.to_string().contains("allow_private_hosts"), "{refusal}");
    assert_eq!(*gate.asked.lock(), [Host(name()), Host(name()), PrivateHost(name())]);
    assert!(target.route_by(finds(vec![private]), true, &allowing(PrivateHost(name())), &env).await.is_ok());
}

#[tokio::test]
async fn the_users_proxy_is_chosen_by_scheme_and_no_proxy() {
    let env = Env::from_iter([("HTTPS_PROXY", "proxy.example:3128"), ("no_proxy", "x, .inner.example")]);
    for (name, tls, upstream) in [
        ("a.example", true, true),
        ("a.example", false, false),
        ("a.inner.example", true, false),
        ("localhost", true, false),
    ] {
        let target = Target::new(name, 443).unwrap();
        let unknown = |_| async { Err(io::Error::other("no such name")) };
        let route = target.route_by(unknown, tls, &allowing(Host(name.into())), &env).await;
        assert_eq!(matches!(route, Ok(Route::Upstream(_))), upstream, "{name} {tls}");
    }
}

#[tokio::test]
async fn a_kept_connection_cannot_reach_a_second_host() {
    let ((first, allowed), (_second, other)) = (listen().await, listen().await);
    let request = format!(
        "POST http://{allowed}/a?b HTTP/1.1\r\nHost: {allowed}\r\nProxy-Connection: keep-alive\r\n\
         Content-Length: 4\r\n\r\nbodyGET http://{other}/ HTTP/1.1\r\n\r\n"
    );
    let (client, served) = ask(&allowed, Env::default(), &request).await;
    let (mut server, _) = first.accept().await.unwrap();
    let seen = read_until(&mut server, "body").await;
    assert!(seen.starts_with("POST /a?b HTTP/1.1\r\n") && !seen.contains("Proxy"), "{seen}");
    server.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\nConnection: close\r\n\r\npage").await.unwrap();

    let (replies, note) = (rest(client).await, served.await.unwrap().unwrap());
    assert!(replies.contains("pageHTTP/1.1 403") && replies.contains(&note), "{replies}");
    assert!(note.contains(&other) && note.contains("allow_hosts"), "{note}");
    assert_eq!(rest(server).await, "");
}

#[tokio::test]
async fn an_unfit_request_is_refused() {
    let (_listener, at) = listen().await;
    for (request, status) in [
        (format!("GET http://{at}/ HTTP/1.1\r\nHost: other.example"), "400"),
        (format!("GET http://{at}/ HTTP/1.1\r\nHost: {at}\r\nHost: other.example"), "400"),
        (format!("GET / HTTP/1.1\r\nHost: {at}"), "400"),
        (format!("GET https://{at}/ HTTP/1.1"), "400"),
        (format!("TRACE http://{at}/ HTTP/1.1"), "400"),
        ("GET http://a.example:99999/ HTTP/1.1".into(), "400"),
        ("CONNECT a.example HTTP/1.1".into(), "400"),
        ("CONNECT *.example:443 HTTP/1.1".into(), "400"),
        (format!("GET http://{at}/ HTTP/1.1\r\nX: {}", "x".repeat(4 * MAX_HEAD_BYTES)), "431"),
    ] {
        let (client, served) = ask(&at, Env::default(), &format!("{request}\r\n\r\n")).await;
        let reply = rest(client).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{request:.80}: {reply}");
        assert_eq!(served.await.unwrap(), None);
    }
}

#[tokio::test]
async fn a_tunnel_carries_early_bytes_and_a_half_close() {
    let (listener, _) = listen().await;
    let at = format!("localhost:{}", listener.local_addr().unwrap().port());
    let (mut client, served) =
        ask(&at, Env::default(), &format!("CONNECT {at} HTTP/1.1\r\n\r\nearly ")).await;
    let (mut server, _) = listener.accept().await.unwrap();
    assert_eq!(read_until(&mut client, "\r\n\r\n").await, "HTTP/1.1 200 OK\r\n\r\n");
    client.write_all(b"late").await.unwrap();
    client.shutdown().await.unwrap();
    assert_eq!(rest(&mut server).await, "early late");
    server.write_all(b"answer").await.unwrap();
    drop(server);
    assert_eq!((rest(client).await.as_str(), served.await.unwrap()), ("answer", None));
}

/// Python's library asks in HTTP/1.0, which closes a connection unless it is a tunnel.
#[tokio::test]
async fn a_tunnel_opens_for_an_old_client() {
    let (listener, at) = listen().await;
    let (mut client, _served) = ask(&at, Env::default(), &format!("CONNECT {at} HTTP/1.0\r\n\r\n")).await;
    listener.accept().await.unwrap().0.write_all(b"hello").await.unwrap();
    assert!(read_until(&mut client, "\r\n\r\nhello").await.contains(" 200 "));
}

#[tokio::test]
async fn the_users_proxy_gets_its_credentials_and_the_client_does_not() {
    const CREDENTIALS: &str = "Basic bWU6cEBzcw==";
    let (listener, at) = listen().await;
    let env =
        Env::from_iter(["http_proxy", "https_proxy"].map(|name| (name, format!("http://me:p%40ss@{at}"))));
    let refusal = format!("407 No\r\nContent-Length: {}\r\n\r\n{CREDENTIALS}", CREDENTIALS.len());
    for (request, answer, end) in [
        ("GET http://a.example/a", "200 OK\r\nContent-Length: 4\r\n\r\npage", "page"),
        ("CONNECT a.example:443", "200 OK\r\n\r\nhello", "hello"),
        ("GET http://a.example/a", &refusal, "407 Proxy Authentication Required.\n"),
        ("CONNECT a.example:443", &refusal, "407 Proxy Authentication Required.\n"),
    ] {
        let (mut client, _served) =
            ask("a.example", env.clone(), &format!("{request} HTTP/1.1\r\n\r\n")).await;
        let (mut proxy, _) = listener.accept().await.unwrap();
        let seen = read_until(&mut proxy, "\r\n\r\n").await;
        assert!(seen.starts_with(request) && seen.contains(CREDENTIALS), "{seen}");
        proxy.write_all(format!("HTTP/1.1 {answer}").as_bytes()).await.unwrap();
        assert!(!read_until(&mut client, end).await.contains(CREDENTIALS));
    }
}
