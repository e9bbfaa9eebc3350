use rutter_core::{Env, Mode};
use rutter_sandbox::{Launcher, Places, Policy, Rules};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::*;
use crate::testing::Bench;

/// A loopback server that gives one reply to every request.
struct Site {
    host: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    async fn new(head: &str, body: impl AsRef<[u8]>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let site = Self { host: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let reply = [format!("HTTP/1.1 {head}\r\n\r\n").as_bytes(), body.as_ref()].concat();
        let requests = site.requests.clone();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut request = String::new();
                while !request.ends_with("\r\n\r\n") {
                    request.push(stream.read_u8().await.unwrap().into());
                }
                requests.lock().push(request);
                stream.write_all(&reply).await.ok();
            }
        });
        site
    }

    async fn of(content_type: &str, body: impl AsRef<[u8]>) -> Self {
        Self::new(&format!("200 OK\r\ncontent-type: {content_type}"), body).await
    }

    fn url(&self) -> String {
        format!("http://{}/docs/page", self.host)
    }

    async fn fetched(&self) -> String {
        fetch(&Bench::new(), &self.url()).await
    }
}

fn tool(bench: &Bench) -> Arc<dyn Tool> {
    fetch_tool(Arc::new(Sandbox::new(Launcher::this_binary().unwrap(), bench.path("session"))))
}

async fn fetch(bench: &Bench, url: &str) -> String {
    bench.call(&*tool(bench), json!({"url": url})).await.text
}

#[track_caller]
fn holds(text: String, words: &str) {
    assert!(text.contains(words), "{text}");
}

#[tokio::test]
async fn a_page_becomes_markdown_in_its_own_charset_with_whole_links() {
    let html = "<meta charset='GBK'><style>p{}</style><script>run()</script><h1>汉</h1><a href=../a>b</a>\
        <img src='data:image/png;base64,AAAA'>";
    let site = Site::of("text/html", encoding_rs::GBK.encode(html).0).await;
    assert_eq!(site.fetched().await, format!("# 汉\n\n[b](http://{}/a)", site.host));
    assert_eq!(Site::of("text/plain; charset=koi8-r", b"\xc4\xc1").await.fetched().await, "да");
    assert_eq!(Site::of("application/json", r#"{"a":"<b>"}"#).await.fetched().await, r#"{"a":"<b>"}"#);
    holds(Site::of("application/zip", b"PK\x03\x04\0\0").await.fetched().await, "6 bytes of application/zip");
    holds(Site::new("404 Not Found", "gone").await.fetched().await, "answered 404 Not Found\ngone");
}

#[tokio::test]
async fn an_image_is_shown() {
    let mut png = std::io::Cursor::new(Vec::new());
    image::RgbImage::new(3, 2).write_to(&mut png, image::ImageFormat::Png).unwrap();
    let (site, bench) = (Site::of("image/png", png.into_inner()).await, Bench::new());
    assert_eq!(bench.call(&*tool(&bench), json!({"url": site.url()})).await.images.len(), 1);
}

#[tokio::test]
async fn every_hop_needs_a_grant() {
    let end = Site::of("text/plain", "arrived").await;
    let start = Site::new(&format!("302 Found\r\nset-cookie: a=b\r\nlocation: {}", end.url()), "").await;
    let mut bench = Bench::new();
    let mut policy = Policy::new(Mode::Workspace, Places::default(), &bench.context.env, Rules::default());
    for (expected, site) in [("it asks to", &start), ("denied", &end)] {
        bench.context.policy = Arc::new(policy.clone());
        holds(fetch(&bench, &start.url()).await, expected);
        assert!(site.requests.lock().is_empty());
        policy = policy.with(&[Permission::Host(site.host.clone())]);
    }
    bench.context.policy = Arc::new(policy);
    assert_eq!(fetch(&bench, &start.url()).await, format!("[From {}]\narrived", end.url()));
    assert!(!end.requests.lock()[0].contains("cookie"));
}

#[tokio::test]
async fn later_pages_cost_no_request() {
    let (site, mut bench) = (Site::of("text/plain", "a".repeat(900) + &"b".repeat(900)).await, Bench::new());
    bench.context.room = 1000;
    let tool = tool(&bench);
    holds(bench.call(&*tool, json!({"url": site.url()})).await.text, "offset=900");
    assert_eq!(bench.call(&*tool, json!({"url": site.url(), "offset": 900})).await.text, "b".repeat(900));
    assert_eq!(site.requests.lock().len(), 1);
}

#[tokio::test]
async fn size_redirects_nesting_and_schemes_are_bounded() {
    holds(Site::of("text/plain", vec![b'a'; 11 << 20]).await.fetched().await, "over 10 MiB");
    holds(Site::new("302 Found\r\nlocation: again", "").await.fetched().await, "more than 10 times");
    holds(Site::new("302 Found\r\nlocation: file:///absent", "").await.fetched().await, "not a whole http");
    holds(Site::of("text/html", "<div>".repeat(500_000)).await.fetched().await, "too deeply nested");
    holds(Site::of("text/html", "<ul><li>".repeat(125) + "deep").await.fetched().await, "- deep");
    let site = Site::of("text/plain", "").await;
    holds(fetch(&Bench::new(), &format!("http://me:word@{}/", site.host)).await, "no user name");
}

#[tokio::test]
async fn a_silent_server_does_not_hold_up_a_cancel() {
    let (listener, bench) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Bench::new());
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let cancel = async {
        let connection = listener.accept().await;
        bench.context.cancel.cancel();
        connection
    };
    holds(tokio::join!(fetch(&bench, &url), cancel).0, "cancelled");
}

#[tokio::test]
async fn the_users_proxy_carries_the_request_and_alone_gets_its_password() {
    let (proxy, mut bench) = (Site::of("text/plain", "by proxy").await, Bench::new());
    bench.context.env = Arc::new(Env::from_iter([("http_proxy", format!("http://a:b@{}", proxy.host))]));
    // An address kept for documentation, which only the proxy above hears of.
    assert_eq!(fetch(&bench, "http://192.0.2.1/x").await, "by proxy");
    let request = proxy.requests.lock()[0].clone();
    assert!(request.starts_with("GET http://192.0.2.1/x ") && request.contains("Basic YTpi"), "{request}");
    let local = Site::of("text/plain", "direct").await;
    assert_eq!(fetch(&bench, &local.url()).await, "direct");
    assert!(!local.requests.lock()[0].contains("Basic"));
}
