//! Git with a credential that commands never see. Git is told to send a repository's requests, in the clear, to a
//! name that only the proxy knows. The proxy checks each one, and makes it anew with the credential.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap};
use hyper::{Method, Request, Response, StatusCode};
use rutter_core::Env;

use super::push::Commands;
use super::{Connection, Refusal, Reply, Repository, Unasked, text_reply};

pub(super) const STAND_IN: &str = "granted.invalid";
const PUSH: &str = "git-receive-pack";
const FETCH: &str = "git-upload-pack";
const PASSED_ON: [&str; 6] =
    ["accept", "content-type", "content-length", "content-encoding", "git-protocol", "user-agent"];

pub struct Credential {
    pub repository: Repository,
    /// The branches that may be pushed to.
    pub push: Vec<String>,
    pub user: String,
    pub token: String,
}

/// Keeps one session's credentials.
#[async_trait]
pub trait Lender: Send + Sync {
    /// It is asked for every request, so that an expiry or a revocation holds at once.
    async fn credential(&self, repository: &Repository) -> Result<Option<Credential>, String>;
}

#[derive(Clone)]
pub struct Loans {
    /// Those that were granted when the run began.
    pub repositories: Vec<Repository>,
    pub lender: Arc<dyn Lender>,
}

impl fmt::Debug for Loans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.repositories.fmt(f)
    }
}

impl Loans {
    /// Adds the settings that send git here, also from a remote that is written for SSH.
    pub(crate) fn announce(&self, env: &mut Env) {
        let mut count =
            env.get("GIT_CONFIG_COUNT").and_then(|count| count.parse::<u16>().ok()).map_or(0, u32::from);
        for repository in &self.repositories {
            let (name, host) = (repository.name(), repository.target().host());
            let path = name.splitn(4, '/').last().unwrap_or_default();
            let key = format!("url.http://{STAND_IN}/{}.insteadOf", name.replacen("://", "/", 1));
            for spelling in
                [name.to_owned(), format!("git@{host}:{path}"), format!("ssh://git@{host}/{path}")]
            {
                env.0.insert(format!("GIT_CONFIG_KEY_{count}"), key.clone());
                env.0.insert(format!("GIT_CONFIG_VALUE_{count}"), spelling);
                count += 1;
                env.0.insert("GIT_CONFIG_COUNT".into(), count.to_string());
            }
        }
    }
}

/// The repository that a request is for, the rest of its URL, and its service.
fn read_request(request: &Request<Incoming>) -> Option<(Repository, String, &'static str)> {
    let whole = request.uri().path_and_query()?.as_str().strip_prefix('/')?;
    [FETCH, PUSH].into_iter().find_map(|service| {
        let rest = match *request.method() {
            Method::GET => format!("/info/refs?service={service}"),
            Method::POST => format!("/{service}"),
            _ => return None,
        };
        Some((Repository::parse(&whole.strip_suffix(&rest)?.replacen('/', "://", 1)).ok()?, rest, service))
    })
}

fn only(headers: &HeaderMap, names: &[&str]) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

impl Connection {
    pub(super) async fn lend(&self, loans: &Loans, request: Request<Incoming>) -> Result<Reply, Refusal> {
        let (named, rest, service) =
            read_request(&request).ok_or(Refusal::Unfit("a grant serves only git's fetch and push"))?;
        let (target, refuse) = (named.target(), |why: String| Refusal::Ungranted(named.to_string(), why));
        // Git rewrites every URL that merely starts like a granted one.
        if !loans.repositories.iter().any(|granted| granted.name() == named.name()) {
            let mut reply = text_reply(StatusCode::FOUND, String::new());
            let elsewhere = format!("{named}{rest}").parse().map_err(|error| target.unreachable(error))?;
            reply.headers_mut().insert(header::LOCATION, elsewhere);
            return Ok(reply);
        }
        let look_up = || async {
            match loans.lender.credential(&named).await.map_err(|error| target.unreachable(error))? {
                None => Err(refuse("it has expired, or was revoked".into())),
                Some(it) if service == PUSH && it.push.is_empty() => {
                    Err(refuse("it is only for fetching".into()))
                }
                Some(credential) => Ok(credential),
            }
        };
        let mut credential = look_up().await?;

        let (head, body) = request.into_parts();
        let (mut body, mut start) = (body.into_data_stream(), Vec::new());
        if service == PUSH && head.method == Method::POST {
            if head.headers.contains_key(header::CONTENT_ENCODING) {
                return Err(Refusal::Unfit("a compressed push cannot be checked"));
            }
            let mut commands = Commands { branches: &credential.push, judged: 0 };
            while !commands.are_all_in(&start).map_err(refuse)? {
                let more = body.next().await.and_then(Result::ok);
                start.extend(more.ok_or(Refusal::Unfit("the push ends within its commands"))?);
            }
            // A command could have held them back until its grant had ended or narrowed.
            credential = look_up().await?;
            Commands { branches: &credential.push, judged: 0 }.are_all_in(&start).map_err(refuse)?;
        }
        let Credential { repository, user, token, .. } = credential;

        let gate = Unasked(&*self.gate);
        let route = target.route_by(self.lookup, repository.is_encrypted(), &gate, &self.env).await?;
        let client = route.client(repository.url(), self.env.clone()).await;
        let client = client.map_err(|error| target.unreachable(error))?;
        let mut onward = client.request(head.method.clone(), format!("{repository}{rest}"));
        if head.method == Method::POST {
            let whole = stream::iter([Ok(Bytes::from(start))]).chain(body);
            onward = onward.body(reqwest::Body::wrap_stream(whole));
        }
        let onward = onward.headers(only(&head.headers, &PASSED_ON)).basic_auth(user, Some(token));
        let answer = onward.send().await.map_err(|error| target.unreachable(root_cause(&error)))?;
        // Only the status of a failure is passed on, because its page could quote the credential.
        match answer.status() {
            StatusCode::OK => {}
            status if status.is_redirection() => {
                return Err(refuse("the server redirects; the grant must name the new URL".into()));
            }
            status => return Err(refuse(format!("the server answered {status}"))),
        }
        let headers = only(answer.headers(), &["content-type", "content-encoding"]);
        let mut reply = Response::new(reqwest::Body::from(answer).map_err(Into::into).boxed_unsync());
        *reply.headers_mut() = headers;
        Ok(reply)
    }
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
