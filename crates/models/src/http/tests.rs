use super::*;
use crate::Secret;
use crate::listener::{Listener, answer};

const KEY: &str = "dummy-key-1234";
const HI: &str =
    "data: {\"choices\":[{\"delta\":{\"content\":\"hi\"},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";

fn endpoint(protocol: Protocol, base_url: &str) -> Endpoint {
    let (api_key, idle_timeout) = (Some(Secret(format!("{KEY}\n"))), Duration::from_secs(60));
    Endpoint { protocol, base_url: base_url.into(), api_key, headers: Vec::new(), idle_timeout }
}

fn chat(base_url: &str) -> Endpoint {
    endpoint(Protocol::OpenAiChat, base_url)
}

async fn ask(http: &Http, endpoint: Endpoint) -> Result<Reply, ModelError> {
    http.model(endpoint, "models/a/b?c", &Env::default())?.respond("{}".into(), &|_| {}).await
}

fn unfinished(body: &str) -> String {
    format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n", body.len())
}

#[tokio::test]
async fn each_protocol_has_its_path_and_its_header() {
    for (protocol, path, header) in [
        (Protocol::OpenAiChat, "chat/completions?v=1", "authorization: Bearer"),
        (Protocol::OpenAiResponses, "responses?v=1", "authorization: Bearer"),
        (Protocol::Anthropic, "messages?v=1", "x-api-key:"),
        (Protocol::Gemini, "models/a%2Fb%3Fc:streamGenerateContent?v=1&alt=sse", "x-goog-api-key:"),
    ] {
        let server = Listener::answering(&[answer("500 Oops", "")]).await;
        ask(&Http::default(), endpoint(protocol, &format!("{}/v1/?v=1", server.url()))).await.unwrap_err();
        let head = server.heads().concat();
        assert!(head.starts_with(&format!("POST /v1/{path} ")), "{head}");
        assert!(
            head.contains(&format!("{header} {KEY}\r\n")) && head.contains("content-length: 2\r\n"),
            "{head}"
        );
    }
}

#[tokio::test]
async fn steps_share_a_connection() {
    let (server, http) = (Listener::answering(&[unfinished(HI) + "0\r\n\r\n"]).await, Http::default());
    for _ in 0..3 {
        ask(&http, chat(&server.url())).await.unwrap();
    }
    assert_eq!(server.seen.lock().iter().map(|seen| seen.0).collect::<Vec<_>>(), [0, 0, 0]);
}

#[tokio::test]
async fn a_stream_left_open_after_its_end_is_an_answer() {
    let server = Listener::answering(&[unfinished(HI)]).await;
    let endpoint = Endpoint { idle_timeout: Duration::MAX, ..chat(&server.url()) };
    assert_eq!(rutter_core::spoken(&ask(&Http::default(), endpoint).await.unwrap().blocks), "hi");
}

#[tokio::test]
async fn silence_is_a_transient_fault() {
    for start in [String::new(), unfinished("data: {}\n\n")] {
        let server = Listener::answering(&[start]).await;
        let endpoint = Endpoint { idle_timeout: Duration::from_millis(50), ..chat(&server.url()) };
        let error = ask(&Http::default(), endpoint).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Transient { retry_after: None });
        assert!(error.to_string().contains("was silent for 50ms"), "{error}");
    }
}

#[tokio::test]
async fn a_closed_port_is_unreachable() {
    let bound = tokio::net::TcpSocket::new_v4().unwrap();
    bound.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = bound.local_addr().unwrap();
    let error = ask(&Http::default(), chat(&format!("http://me:hunter2@{address}"))).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unreachable);
    assert!(error.to_string().starts_with(&format!("http://{address} cannot be reached")), "{error}");
    assert!(!error.to_string().contains("hunter2"));
}

#[tokio::test]
async fn a_key_follows_a_redirect_only_within_its_origin() {
    let elsewhere = Listener::answering(&[answer("200 OK", HI)]).await;
    let redirect = |to: &str| answer(&format!("307 Moved\r\nlocation: {to}/new"), "");
    let server = Listener::answering(&[redirect(""), answer("200 OK", HI), redirect(&elsewhere.url())]).await;
    ask(&Http::default(), chat(&server.url())).await.unwrap();
    let error = ask(&Http::default(), chat(&server.url())).await.unwrap_err();
    assert!(error.kind == ErrorKind::Fatal && error.to_string().contains(&elsewhere.url()), "{error}");
    assert!(elsewhere.heads().is_empty());
}

#[tokio::test]
async fn a_message_is_one_short_line_without_secrets() {
    let said = format!("Bad {KEY},\n\x1b[2J hunter2 and tenant-99 {}", "x".repeat(1 << 20));
    let inside = format!("data: {{\"error\": \"Bad {KEY}\"}}\n\n");
    let server = Listener::answering(&[answer("401 No", &said), answer("200 OK", &inside)]).await;
    let mut endpoint = chat(&format!("http://me:hunter2@{}", server.address));
    endpoint.headers.push(("x-tenant".into(), Secret("tenant-99".into())));
    let message = ask(&Http::default(), endpoint.clone()).await.unwrap_err().to_string();
    assert!(message.contains("HTTP 401: Bad ***, [2J *** and *** x") && message.len() < 700, "{message}");
    assert!(message.ends_with("run `rutter setup`."));
    assert!(ask(&Http::default(), endpoint).await.unwrap_err().to_string().contains("Bad ***."));
}

#[test]
fn a_bad_url_or_key_is_refused_without_being_shown() {
    let odd_key = Endpoint { api_key: Some(Secret("hunter2\0".into())), ..chat("http://127.0.0.1") };
    for endpoint in [chat("me:hunter2@localhost:80"), chat("http://me:hunter2@"), odd_key] {
        let error = Http::default().model(endpoint, "m", &Env::default()).err().unwrap();
        assert!(error.kind == ErrorKind::Fatal && !error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn the_pool_of_clients_is_bounded() {
    let http = Http::default();
    for port in 1..20 {
        let env = Env::from_iter([("HTTP_PROXY", format!("127.0.0.1:{port}"))]);
        http.model(chat("http://model.invalid"), "m", &env).unwrap();
    }
    assert_eq!(http.clients.lock().len(), MAX_CLIENTS);
}

#[tokio::test]
async fn models_are_listed_with_their_windows() {
    let openai = r#"{"data": [{"id": "a", "context_length": 9}, {"id": "b"}, {}]}"#;
    let gemini = r#"{"models": [{"name": "models/a", "inputTokenLimit": 9}, {"name": "models/b"},
        {"name": "models/e", "supportedGenerationMethods": ["embedContent"]}]}"#;
    let server = Listener::answering(&[openai, gemini, "<html>"].map(|body| answer("200 OK", body))).await;
    let list = async || Http::default().list_models(&chat(&server.url()), &Env::default()).await;
    let expected = [("a", Some(9)), ("b", None)]
        .map(|(id, context_window)| ListedModel { id: id.into(), context_window });
    assert_eq!([list().await.unwrap(), list().await.unwrap()], [expected.clone(), expected]);
    assert!(list().await.unwrap_err().to_string().contains("sent no list of models"));
}
