//! Sign-in links and the console's sessions. Each stands for a token, has its rights, and ends when it does.
//! The store must be this controller's to write.

use serde::{Deserialize, Serialize};
use spillway_proto::v1::CreateSignInResponse;
use tonic::Status;

use super::{Access, Caller, Proof, Role, hash, secret};
use crate::internal;
use crate::store::{SESSIONS, put};

const LINK_SECONDS: i64 = 3600;
const SESSION_SECONDS: i64 = 12 * 3600;
/// Links and sessions of one token. Those that end first make way.
const MOST: usize = 100;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Session {
    /// The hash of the token that it stands for.
    pub token: String,
    /// It is a link's code, which is good only for becoming a session.
    is_link: bool,
    expires_at: i64,
}

impl Session {
    pub(super) fn bearer(&self, access: &Access, now: i64) -> Result<Caller, Status> {
        if self.expires_at <= now {
            let what = if self.is_link { "link" } else { "session" };
            return Err(Status::unauthenticated(format!(
                "the {what} has expired; `spillway console` prints a new link"
            )));
        }
        let owner = access.identify(&Proof::Token(self.token.clone()))?;
        Ok(if self.is_link { Caller::new(owner.name, Role::SigningIn) } else { owner })
    }
}

impl Access {
    /// `token` is the hash of the caller's.
    pub fn create_link(&self, token: &str) -> Result<CreateSignInResponse, Status> {
        // Or a session could renew itself for ever.
        if self.book().sessions.contains_key(token) {
            return Err(Status::permission_denied("a session makes no link; run `spillway console` with a token"));
        }
        let (code, expires_at) = self.begin(token, true, None)?;
        Ok(CreateSignInResponse { code, expires_at })
    }

    /// Spends the link that has this hash, and returns the session's secret.
    pub fn sign_in(&self, link: &str) -> Result<String, Status> {
        let book = self.book();
        let found = book.sessions.get(link).ok_or_else(|| Status::unauthenticated("the link has been used"))?;
        self.begin(&found.token, false, Some(link)).map(|(secret, _)| secret)
    }

    pub fn sign_out(&self, session: &str) -> Result<(), Status> {
        self.store.0.commit(vec![(record(session), None)]).and_then(|()| self.reload()).map_err(internal)
    }

    fn begin(&self, token: &str, is_link: bool, spent: Option<&str>) -> Result<(String, i64), Status> {
        let (book, now, secret) = (self.book(), spillway_proto::now(), secret());
        let expires_at = now + 1_000_000 * if is_link { LINK_SECONDS } else { SESSION_SECONDS };
        let (ended, mut lasting): (Vec<_>, Vec<_>) =
            book.sessions.iter().partition(|(hash, it)| it.expires_at <= now || Some(hash.as_str()) == spent);
        lasting.retain(|(_, it)| it.token == token);
        lasting.sort_by_key(|(_, it)| -it.expires_at);
        let gone = ended.into_iter().chain(lasting.into_iter().skip(MOST - 1)).map(|(hash, _)| (record(hash), None));
        let new = put(record(&hash(&secret)), &Session { token: token.into(), is_link, expires_at });
        let stored = new.and_then(|new| self.store.0.commit(gone.chain([new]).collect()));
        stored.and_then(|()| self.reload()).map(|()| (secret, expires_at)).map_err(internal)
    }
}

fn record(hash: &str) -> String {
    format!("{SESSIONS}{hash}")
}

#[cfg(test)]
mod tests {
    use spillway_proto::v1::CreateTokenRequest;

    use super::*;
    use crate::store::StoreFile;

    fn with_access(test: impl FnOnce(&Access, &dyn Fn(&str) -> Option<Role>)) {
        let folder = tempfile::tempdir().unwrap();
        let access = Access::open(StoreFile::open(&folder.path().join("store")).unwrap().store, "root").unwrap();
        test(&access, &|secret| access.identify(&Proof::Token(hash(secret))).ok().map(|caller| caller.role));
    }

    #[test]
    fn a_link_is_spent_once_on_a_session_that_ends_with_its_token() {
        with_access(|access, role| {
            let request = CreateTokenRequest { name: "ann".into(), role: "viewer".into(), ..Default::default() };
            let link = access.create_link(&hash(&access.create(&request, false).unwrap().1)).unwrap().code;
            assert_eq!(role(&link), Some(Role::SigningIn));

            let session = access.sign_in(&hash(&link)).unwrap();
            assert_eq!((role(&link), role(&session)), (None, Some(Role::Viewer)));
            assert!(access.sign_in(&hash(&link)).is_err() && access.create_link(&hash(&session)).is_err());

            access.revoke("ann").unwrap();
            assert_eq!(role(&session), None);
            access.create(&request, false).unwrap();
            assert_eq!(role(&session), None, "a new token of the same name is another token");
        });
    }

    #[test]
    fn a_restore_brings_back_no_session_that_has_ended() {
        with_access(|now, _| {
            with_access(|backup, role| {
                let session = || now.sign_in(&hash(&now.create_link(&hash("root")).unwrap().code)).unwrap();
                let (ended, lasting) = (session(), session());
                let take_over = || backup.store.keep_access_of(&now.store).and_then(|()| backup.reload()).unwrap();
                take_over();
                assert_eq!(role(&ended), Some(Role::Admin));

                now.sign_out(&hash(&ended)).unwrap();
                take_over();
                assert_eq!([role(&ended), role(&lasting)], [None, Some(Role::Admin)]);
            });
        });
    }

    #[test]
    fn links_and_sessions_expire() {
        with_access(|access, _| {
            let link = || access.create_link(&hash("root")).unwrap().code;
            for (secret, seconds) in [(link(), 3600), (access.sign_in(&hash(&link())).unwrap(), 43_200)] {
                let session = &access.book().sessions[&hash(&secret)];
                let works_in =
                    |seconds: i64| session.bearer(access, spillway_proto::now() + seconds * 1_000_000).is_ok();
                assert!(works_in(seconds - 600) && !works_in(seconds));
            }
        });
    }

    #[test]
    fn unspent_links_make_way_before_a_session_does() {
        with_access(|access, role| {
            let link = || access.create_link(&hash("root")).unwrap().code;
            let session = access.sign_in(&hash(&link())).unwrap();
            let links = Vec::from_iter((0..MOST).map(|_| link()));
            assert_eq!(access.book().sessions.len(), MOST);
            assert_eq!(
                [&session, &links[0], &links[1]].map(|it| role(it)),
                [Some(Role::Admin), None, Some(Role::SigningIn)]
            );
        });
    }
}
