//! From a request to its handler.

use std::{
    net::IpAddr,
    ops::{Deref, DerefMut},
    panic::AssertUnwindSafe,
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Method, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use ruma::api::{IncomingRequest, IncomingRequestExt, error::ErrorCode, path_builder::PathBuilder};
use weft_accounts::user::Callers;
use weft_actors::Hs;
use weft_store::{Error, Result, reserved_key};

use super::{
    Admission, Body, Call, Class, Exposure, Gate,
    answer::budget,
    caller::{Caller, Unchecked},
    compression::{accepts_gzip, compressed},
    full,
    identity::Scheme,
    reply::{allow_cross_origin, drop_body, failure, respond, unparsable},
    screen::screen,
    unread::Unread,
    unset::{without_blanks, without_nulls},
};

type Handler = Box<dyn Fn(Call) -> BoxFuture<'static, Result<Response<Body>>> + Send + Sync>;

/// Words a failure for callers who don't speak Matrix.
pub type Explain = fn(&Hs, Error) -> Response<Body>;

pub struct Route {
    pub method: Method,
    /// The path, as it was added.
    pub path: String,
    pub callers: Callers,
    pub class: Class,
    handler: Handler,
    explain: Option<Explain>,
}

#[derive(Default)]
pub struct Router {
    paths: matchit::Router<usize>,
    /// Each path's pattern, and its handler for each method.
    routes: Vec<(String, Vec<Route>)>,
    /// Who may call the routes that are being added.
    callers: Callers,
    /// The class of the routes that are being added, if their method does not give it.
    class: Option<Class>,
    explain: Option<Explain>,
    /// Each method and path, as they were added.
    pub added: Vec<(Method, String, Callers)>,
}

/// A router whose new routes are open to more than ordinary accounts, for as long as this lives.
pub struct Opened<'a>(&'a mut Router);

impl Deref for Opened<'_> {
    type Target = Router;

    fn deref(&self) -> &Router {
        self.0
    }
}

impl DerefMut for Opened<'_> {
    fn deref_mut(&mut self) -> &mut Router {
        self.0
    }
}

impl Drop for Opened<'_> {
    fn drop(&mut self) {
        self.0.callers = Callers::default();
    }
}

impl Router {
    pub fn with(groups: &[fn(&mut Self)]) -> Self {
        let mut router = Self::default();
        groups.iter().for_each(|add| add(&mut router));
        router
    }

    /// Without this, a route that takes an access token refuses guests, and suspended and locked accounts.
    pub fn open_to(&mut self, callers: Callers) -> Opened<'_> {
        self.callers = callers;
        Opened(self)
    }

    /// Gives the routes that `add` adds a class. Without this, a `GET` is a read and anything else is a write.
    pub fn classed(&mut self, class: Class, add: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.class = Some(class);
        add(self).class = None;
        self
    }

    /// Has `explain` word the failures of the routes that `add` adds.
    pub fn explained(&mut self, explain: Explain, add: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.explain = Some(explain);
        add(self).explain = None;
        self
    }

    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter().flat_map(|(_, routes)| routes)
    }

    /// Adds a route that ruma has no types for, or that streams. The handler's [`Caller`] says who may call it.
    pub fn raw<C: Caller, F>(
        &mut self,
        method: Method,
        path: &str,
        handler: impl Fn(Call, C) -> F + Copy + Send + Sync + 'static,
    ) -> &mut Self
    where
        F: Future<Output = Result<Response<Body>>> + Send + 'static,
    {
        // The matcher wants a parameter to have the same name in every path that shares it.
        let parts = path.split('/').enumerate();
        let is_named = |part: &str| part.starts_with('{') && !part.starts_with("{*");
        let parts = parts.map(|(index, part)| if is_named(part) { format!("{{p{index}}}") } else { part.to_owned() });
        let pattern = parts.collect::<Vec<_>>().join("/");
        let index = self.routes.iter().position(|(known, _)| *known == pattern).unwrap_or_else(|| {
            self.paths.insert(&pattern, self.routes.len()).expect("routes do not conflict");
            self.routes.push((pattern, Vec::new()));
            self.routes.len() - 1
        });
        let handlers = &mut self.routes[index].1;
        assert!(handlers.iter().all(|known| known.method != method), "{method} {path} has two handlers");
        self.added.push((method.clone(), path.to_owned(), self.callers));
        let class = self.class.unwrap_or(if method.is_safe() { Class::Read } else { Class::Write });
        let handler: Handler = Box::new(move |mut call| {
            Box::pin(async move {
                let caller = C::of(&mut call).await?;
                handler(call, caller).await
            })
        });
        handlers.push(Route {
            method,
            path: path.to_owned(),
            callers: self.callers,
            class,
            handler,
            explain: self.explain,
        });
        self
    }

    /// Adds a ruma endpoint under all of its paths.
    pub fn add<R, F>(
        &mut self,
        handler: impl Fn(Hs, <R::Authentication as Scheme>::Identity, R) -> F + Copy + Send + Sync + 'static,
    ) -> &mut Self
    where
        R: IncomingRequest<Authentication: Scheme> + Send + 'static,
        F: Future<Output = Result<R::OutgoingResponse>> + Send,
    {
        self.add_admitted(
            move |hs, identity, request: R, _| async move { respond(handler(hs, identity, request).await?) },
        )
    }

    /// As [`Self::add`], for a handler that needs the request's admission, such as to stream its answer.
    pub fn add_admitted<R, F>(
        &mut self,
        handler: impl Fn(Hs, <R::Authentication as Scheme>::Identity, R, Admission) -> F + Copy + Send + Sync + 'static,
    ) -> &mut Self
    where
        R: IncomingRequest<Authentication: Scheme> + Send + 'static,
        F: Future<Output = Result<Response<Body>>> + Send,
    {
        for path in R::PATH_BUILDER.all_paths() {
            let arity = path.matches('{').count();
            // An empty state key may be left out, with or without its slash.
            let short =
                path.strip_suffix("{state_key}").into_iter().flat_map(|rest| [rest, rest.trim_end_matches('/')]);
            for path in short.chain([path]) {
                self.raw(R::METHOD, path, move |mut call: Call, Unchecked| async move {
                    let (identity, body) = call.receive::<R::Authentication>().await?;
                    let Call { hs, request, mut args, admission } = call;
                    let request = request.map(|_| &body[..]);
                    // The whole body is checked for UTF-8, because serde does not look inside the strings that it
                    // skips.
                    let text = str::from_utf8(&body).map_err(|error| Error::bad_request(ErrorCode::NotJson, error))?;
                    args.resize(arity, String::new());
                    let args: Vec<&str> = args.iter().map(String::as_str).collect();
                    screen::<R>(path, &body)?;
                    let from_peer = path.starts_with("/_matrix/federation/");
                    let renamed = from_peer.then(|| reserved_key::renamed(&body)).flatten();
                    let request = request.map(|body| renamed.as_deref().unwrap_or(body));
                    // Clients leave out a body that has no fields, and only some of ruma's parsers allow that.
                    let request = request.map(|body| if body.is_empty() { &b"{}"[..] } else { body });
                    // In some bodies a null means something, so nulls are dropped only from one that is refused with them.
                    let spare = (!from_peer && text.contains("null")).then(|| request.clone());
                    let request = R::try_from_http_request(request, &args).or_else(|error| {
                        let Some((spare, body)) = spare.and_then(|spare| Some((spare, without_nulls(&body)?))) else {
                            return Err(error);
                        };
                        R::try_from_http_request(spare.map(|_| &body[..]), &args).map_err(|_| error)
                    });
                    let request = request.map_err(unparsable)?;
                    handler(hs, identity, request, admission).await
                });
            }
        }
        self
    }

    pub async fn answer(
        &'static self,
        gate: Arc<Gate>,
        exposure: Exposure,
        peer: IpAddr,
        request: Request<Unread>,
    ) -> Response<Body> {
        let (hs, started, mut route) = (&gate.hs, gate.hs.rt.clock.uptime(), ("", "none"));
        let is_head = request.method() == Method::HEAD;
        let body = request.body().clone();
        let outcome = AssertUnwindSafe(self.dispatch(&gate, exposure, peer, request, &mut route)).catch_unwind().await;
        body.discard(&hs.rt, &hs.config);
        let mut response =
            outcome.unwrap_or_else(|_| Err(Error::invariant("a handler panicked"))).unwrap_or_else(|error| {
                hs.metrics.note(&error);
                failure(error)
            });
        allow_cross_origin(&mut response);
        if is_head {
            drop_body(&mut response);
        }
        // Only the route's pattern is logged: paths and queries can hold tokens.
        let ((method, route), status) = (route, response.status().as_u16());
        let took = hs.rt.clock.uptime().saturating_sub(started);
        tracing::debug!(method, route, status, ?took, "answered");
        let class = ["2xx", "3xx", "4xx", "5xx"][usize::from(status / 100).clamp(2, 5) - 2];
        hs.metrics.count_request(method, route, class, took);
        response
    }

    fn has_options(&self, path: &str) -> bool {
        self.paths.at(path).is_ok_and(|found| self.routes[*found.value].1.iter().any(|it| it.method == Method::OPTIONS))
    }

    async fn dispatch(
        &'static self,
        gate: &Arc<Gate>,
        exposure: Exposure,
        peer: IpAddr,
        mut request: Request<Unread>,
        route: &mut (&'static str, &'static str),
    ) -> Result<Response<Body>> {
        let mut admission = Admission::new(gate, peer, &request)?;
        let unrecognized = |status: StatusCode| Error::refuse(status, ErrorCode::Unrecognized, "Unrecognized request.");
        let method = match request.method() {
            &Method::OPTIONS if !self.has_options(request.uri().path()) => {
                return Ok(Response::new(full(Bytes::new())));
            }
            &Method::HEAD => &Method::GET,
            method => method,
        };
        let found = self.paths.at(request.uri().path()).ok().filter(|_| exposure.serves(&gate.hs, &request));
        let found = found.ok_or_else(|| unrecognized(StatusCode::NOT_FOUND))?;
        let handler = self.routes[*found.value].1.iter().find(|known| known.method == method);
        let Route { method, callers, class, handler, explain, .. } =
            handler.ok_or_else(|| unrecognized(StatusCode::METHOD_NOT_ALLOWED))?;
        *route = (method.as_str(), &self.routes[*found.value].0);
        let args = found.params.iter().map(|(_, arg)| percent_decode_str(arg).decode_utf8().map(String::from));
        let args = args.collect::<Result<_, _>>().map_err(Error::invalid_param)?;
        if let Some(uri) = without_blanks(request.uri()) {
            *request.uri_mut() = uri;
        }
        request.extensions_mut().insert(*callers);
        admission.class = *class;
        request.extensions_mut().insert(admission.clone());
        let (gzip, version) = (accepts_gzip(request.headers()), request.version());
        let call = Call { hs: gate.hs.clone(), request, args, admission: admission.clone() };
        let response = match (admission.metered(handler(call)).await, explain) {
            (Err(error), Some(explain)) => {
                gate.hs.metrics.note(&error);
                explain(&gate.hs, error)
            }
            (outcome, _) => outcome?,
        };
        budget(&admission, version, admission.metered(compressed(gzip, response)).await?)
    }
}
