//! What the server's admins may see and do. Every way in takes an [`Admin`], which only the check of an account makes.

pub mod accounts;
pub(crate) mod closure;
pub mod deletion;
pub mod operator;
pub mod rooms;

use ruma::{OwnedUserId, UserId};

use crate::{Error, Hs, Result, user};

/// Proof that a request comes from an admin.
#[derive(Clone)]
pub struct Admin {
    pub hs: Hs,
    user: OwnedUserId,
}

impl Admin {
    pub fn check(hs: &Hs, user: OwnedUserId) -> Result<Self> {
        user::require_admin(hs, &user).map(|()| Self { hs: hs.clone(), user })
    }

    pub fn user(&self) -> &UserId {
        &self.user
    }

    fn require_local(&self, user: &UserId) -> Result<()> {
        if self.hs.is_local(user) { Ok(()) } else { Err(Error::invalid_param("That user is not of this server.")) }
    }
}

crate::catalog!(closure::TABLES, deletion::TABLES, rooms::TABLES);
