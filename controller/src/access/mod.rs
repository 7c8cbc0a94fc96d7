//! Tokens and certificates: whose they are, and whether they still count.

mod authority;
mod caller;
pub mod screen;
mod sessions;
mod tokens;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sha2::{Digest, Sha256};
use spillway_support::moment;
use tokio::sync::watch;
use tonic::Status;

pub use self::authority::{Authority, Presented};
pub use self::caller::{Caller, Role, spawn};
use self::sessions::Session;
use self::tokens::Token;
use crate::store::{ACCESS, AUTHORITY, SESSIONS, Store, put};

/// The name of the token that a controller is started with.
const ADMIN: &str = "admin";
/// How late a call may be ended whose token has expired.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// What a call shows.
#[derive(Clone)]
pub enum Proof {
    /// Its [`hash`].
    Token(String),
    Certificate(Presented),
}

pub struct Access {
    store: Store,
    admin: String,
    book: watch::Sender<Arc<Book>>,
}

#[derive(Default, PartialEq)]
struct Book {
    /// By name.
    tokens: BTreeMap<String, Token>,
    /// By hash.
    sessions: BTreeMap<String, Session>,
    /// When the company's certificates with each common name were revoked.
    refused: BTreeMap<String, i64>,
    authority: Option<Authority>,
}

/// A token is random and long, so a plain hash is as good as a slow one.
pub fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret.trim()))
}

fn secret() -> String {
    format!("spw_{}", hex::encode(rand::random::<[u8; 24]>()))
}

fn key(what: &str) -> String {
    format!("{ACCESS}{what}")
}

impl Access {
    pub fn open(store: Store, admin_token: &str) -> Result<Self> {
        let access = Self { store, admin: hash(admin_token), book: watch::Sender::default() };
        access.reload().map(|()| access)
    }

    /// To be called when the store has changed.
    pub fn reload(&self) -> Result<()> {
        let (records, mut read) = (&self.store.0, Ok(()));
        let book = || {
            anyhow::Ok(Book {
                tokens: records.read_all(&key("tokens/"))?.into_iter().collect(),
                sessions: records.read_all(SESSIONS)?.into_iter().collect(),
                refused: records.read_all(&key("refused/"))?.into_iter().collect(),
                authority: records.read(AUTHORITY)?,
            })
        };
        // Read under the lock, so that an older book cannot overtake a newer.
        self.book.send_if_modified(|old| match book() {
            Ok(new) => *std::mem::replace(old, Arc::new(new)) != **old,
            Err(error) => std::mem::replace(&mut read, Err(error)).is_err(),
        });
        read
    }

    fn book(&self) -> Arc<Book> {
        self.book.borrow().clone()
    }

    pub fn authority(&self) -> Option<Authority> {
        self.book().authority.clone()
    }

    /// The store must be this controller's to write.
    pub fn ensure_authority(&self) -> Result<Authority> {
        if let Some(authority) = self.authority() {
            return Ok(authority);
        }
        let authority = Authority::new()?;
        self.store.0.commit(vec![put(AUTHORITY, &authority)?])?;
        self.reload().map(|()| authority)
    }

    pub fn identify(&self, proof: &Proof) -> Result<Caller, Status> {
        let (book, now) = (self.book(), spillway_proto::now());
        let find = |is_it: &dyn Fn(&Token) -> bool| book.tokens.iter().find(|(_, token)| is_it(token));
        let identified = match proof {
            Proof::Token(hash) if *hash == self.admin => Ok(Caller { rows: true, ..Caller::new(ADMIN, Role::Admin) }),
            Proof::Token(hash) if book.sessions.contains_key(hash) => return book.sessions[hash].bearer(self, now),
            Proof::Token(hash) => match find(&|token| token.hash == *hash) {
                Some((name, token)) => token.bearer(name, now),
                None => Err("the token is not this controller's".into()),
            },
            Proof::Certificate(shown) if book.authority.as_ref().is_some_and(|own| own.has_issued(shown)) => {
                let holder = find(&|token| token.joined_key.as_ref() == Some(&shown.key));
                let holder = holder.filter(|(_, token)| token.revoked_at.is_none());
                let agent = holder
                    .map(|(name, token)| Caller { sources: token.sources.clone(), ..Caller::new(name, Role::Agent) });
                agent.ok_or_else(|| format!("the certificate of `{}` was revoked", shown.name))
            }
            Proof::Certificate(shown) if shown.name.is_empty() => {
                Err("the certificate has no common name, by which it could be revoked".into())
            }
            Proof::Certificate(shown) => match book.refused.get(&shown.name.to_lowercase()) {
                Some(revoked_at) if shown.valid.start <= *revoked_at => Err(format!(
                    "the certificate of `{}` was revoked at {}. A new one must be valid from after that, and this \
                     one is from {}",
                    shown.name,
                    moment::show(*revoked_at),
                    moment::show(shown.valid.start)
                )),
                _ => Ok(Caller { sources: shown.sources.clone(), ..Caller::new(&shown.name, Role::Agent) }),
            },
        };
        identified.map_err(Status::unauthenticated)
    }

    /// Resolves when the proof stops counting. A certificate that runs out is only refused at the next connection.
    pub async fn lapse(&self, proof: &Proof) -> Status {
        let mut book = self.book.subscribe();
        loop {
            if let Err(refusal) = self.identify(proof) {
                return refusal;
            }
            let known = self.book();
            let expires = |hash: &String| {
                known.sessions.contains_key(hash)
                    || known.tokens.values().any(|token| token.expires_at.is_some() && token.hash == *hash)
            };
            let patience =
                if matches!(proof, Proof::Token(hash) if expires(hash)) { LOOK_EVERY } else { Duration::MAX };
            drop(tokio::time::timeout(patience, book.changed()).await);
        }
    }
}
