//! One connection to a server, and the requests on it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{ClientConfig, ElicitRequestParams, ElicitResult, ProgressNotificationParam};
use rmcp::service::{NotificationContext, PeerRequestOptions, RequestContext, RunningService};
use rmcp::transport::{StreamableHttpClientTransport, auth::AuthClient};
use rmcp::{ClientHandler, ErrorData, RoleClient, ServiceError, ServiceExt};
use rutter_config::{McpServer, Transport};
use rutter_core::text::one_line;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::elicit::{self, Person};
use crate::error::{failed_start, root_cause};
use crate::lines::UNREADABLE;
use crate::stdio::{self, LastWords};
use crate::{McpError, Server, http, oauth};

const PROTOCOL: &str = "2025-11-25";

enum News {
    Progress(ProgressNotificationParam),
    Form(Value, CancellationToken, oneshot::Sender<Value>),
}

/// Takes what the server sends unasked.
#[derive(Default)]
pub(crate) struct Listener {
    /// The requests in flight, with the party that each is for.
    requests: Mutex<Vec<(usize, mpsc::Sender<News>)>>,
    pub lists_changed: Notify,
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let about = json!({"name": "rutter", "version": env!("CARGO_PKG_VERSION")});
        let capabilities = json!({"elicitation": {"form": {}}});
        let info = json!({"protocolVersion": PROTOCOL, "capabilities": capabilities, "clientInfo": about});
        serde_json::from_value(info).unwrap_or_default()
    }

    async fn create_elicitation(
        &self,
        form: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let (reply, answer) = oneshot::channel();
        {
            // A form does not say which request it is for, and must not reach another session.
            let mut requests = self.requests.lock();
            requests.retain(|(_, news)| !news.is_closed());
            if let Some((party, news)) = requests.last()
                && requests.iter().all(|(other, _)| other == party)
            {
                let _ = news.try_send(News::Form(json!(form), context.ct, reply));
            } else {
                drop(reply);
            }
        }
        serde_json::from_value(answer.await.unwrap_or_else(|_| elicit::declined()))
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn on_progress(&self, progress: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        for (_, news) in self.requests.lock().iter() {
            let _ = news.try_send(News::Progress(progress.clone()));
        }
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.lists_changed.notify_one();
    }

    async fn on_prompt_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.lists_changed.notify_one();
    }
}

pub(crate) struct Link {
    config: McpServer,
    pub service: RunningService<RoleClient, Listener>,
    pub stop: CancellationToken,
    words: LastWords,
    _stop_on_drop: DropGuard,
}

impl Link {
    pub async fn open(server: &Server) -> Result<Arc<Self>, McpError> {
        let (stop, words) = (server.closing.child_token(), LastWords::default());
        let (_stop_on_drop, listener, ct) =
            (stop.clone().drop_guard(), Listener::default(), stop.child_token());
        let opened = match &server.config.transport {
            Transport::Stdio { command, args, .. } => {
                let pipes =
                    stdio::spawn((command, args), &server.directory, &server.env, &words, stop.clone())
                        .map_err(|error| server.unavailable(format!("cannot run {command:?}: {error}")))?;
                listener.serve_with_ct(pipes, ct).await
            }
            Transport::Http(remote) => {
                let (client, settings) =
                    http::client(remote, &server.env).map_err(|why| server.unavailable(why))?;
                match oauth::logged_in(&server.folder, remote).await? {
                    Some(manager) => {
                        let client = AuthClient::new(client, manager);
                        listener
                            .serve_with_ct(StreamableHttpClientTransport::with_client(client, settings), ct)
                            .await
                    }
                    None => {
                        listener
                            .serve_with_ct(StreamableHttpClientTransport::with_client(client, settings), ct)
                            .await
                    }
                }
            }
        };
        let config = server.config.clone();
        match opened {
            Ok(service) => Ok(Arc::new(Self { config, service, stop, words, _stop_on_drop })),
            Err(error) if error.is_authorization_required() || error.auth_challenge().is_some() => {
                let challenge = error.auth_challenge().map(str::to_owned);
                Err(McpError::Login { server: config.name, challenge })
            }
            Err(error) => {
                stop.cancel();
                Err(server.unavailable(words.after(&failed_start(&error)).await))
            }
        }
    }

    pub fn is_open(&self) -> bool {
        !self.stop.is_cancelled() && !self.service.is_transport_closed()
    }

    pub async fn close(&self) {
        self.stop.cancel();
        self.words.after("").await;
    }

    /// Sends a request once. Progress renews its time, and waiting for a person does not count.
    pub async fn request(
        &self,
        method: &str,
        params: Value,
        person: &dyn Person,
        cancel: &CancellationToken,
    ) -> Result<Value, McpError> {
        let request = serde_json::from_value(json!({"method": method, "params": params}))
            .map_err(|error| McpError::Arguments(error.to_string()))?;
        let (sender, mut news) = mpsc::channel(64);
        {
            let mut requests = self.service.service().requests.lock();
            requests.retain(|(_, news)| !news.is_closed());
            requests.extend(person.party().map(|party| (party, sender)));
        }
        let sending = self.service.send_cancellable_request(request, PeerRequestOptions::no_options());
        let mut handle = match cancel.run_until_cancelled(sending).await.ok_or(McpError::Cancelled)? {
            Ok(handle) => handle,
            Err(error) => return Err(self.failure(error).await),
        };
        let answer = loop {
            let deadline = Instant::now() + self.config.timeout;
            let token = &handle.progress_token;
            let relevant = async {
                loop {
                    match news.recv().await? {
                        News::Progress(progress) if progress.progress_token != *token => {}
                        news => return Some(news),
                    }
                }
            };
            let news = tokio::select! {
                biased;
                answer = &mut handle.rx => break Ok(answer),
                () = cancel.cancelled() => break Err("was told to cancel".to_owned()),
                Some(news) = relevant => news,
                () = sleep_until(deadline) => break Err(format!("was silent for {} s", self.config.timeout.as_secs())),
            };
            match news {
                News::Progress(ProgressNotificationParam { progress, total, message, .. }) => {
                    let total = total.map(|total| format!("/{total}")).unwrap_or_default();
                    person.show(
                        one_line(&format!("{progress}{total} {}", message.unwrap_or_default()), 400) + "\n",
                    );
                }
                News::Form(form, withdrawn, reply) => {
                    // A question may not be dropped, so it is cancelled and awaited.
                    let moot = cancel.child_token();
                    let mut filling = pin!(elicit::fill(&self.config.name, &form, person, &moot));
                    let answer = tokio::select! {
                        filled = &mut filling => {
                            let _ = reply.send(filled?);
                            continue;
                        }
                        answer = &mut handle.rx => Some(answer),
                        () = withdrawn.cancelled() => None,
                    };
                    moot.cancel();
                    filling.await?;
                    if let Some(answer) = answer {
                        break Ok(answer);
                    }
                }
            }
        };
        match answer.map(|answer| answer.unwrap_or(Err(ServiceError::TransportClosed))) {
            Ok(Ok(result)) => Ok(json!(result)),
            Ok(Err(error)) => Err(self.failure(error).await),
            Err(cause) => {
                let _ = timeout(Duration::from_millis(500), handle.cancel(None)).await;
                Err(McpError::Unknown { server: self.config.name.clone(), cause })
            }
        }
    }

    async fn failure(&self, error: ServiceError) -> McpError {
        let server = self.config.name.clone();
        if let Some(challenge) = error.auth_challenge() {
            // The next connection reads the new login.
            self.stop.cancel();
            return McpError::Login { server, challenge: Some(challenge.into()) };
        }
        match error {
            ServiceError::McpError(error) if error.code.0 == UNREADABLE => {
                McpError::Unknown { server, cause: one_line(&error.message, 400) }
            }
            ServiceError::McpError(error) => {
                McpError::Refused { server, cause: one_line(&error.message, 2000) }
            }
            ServiceError::TransportClosed => {
                self.stop.cancel();
                let words = self.words.after("stopped before it answered").await;
                McpError::Unknown { server, cause: self.config.mask(&words) }
            }
            other => McpError::Unknown { server, cause: format!("failed: {}", root_cause(&other)) },
        }
    }
}
