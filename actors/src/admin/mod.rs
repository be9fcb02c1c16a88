//! What the server's admins may see and do. Every way in takes an [`Admin`], which only the check of an account makes.

pub mod accounts;
pub(crate) mod closure;
pub mod deletion;
pub mod history;
pub mod rooms;

use std::ops::Deref;

use ruma::{OwnedUserId, UserId};
use weft_accounts::user::{self, registration_token::TokenAdmin};
use weft_federation::{link::LinkAdmin, operator::Operator};
use weft_media::admin::MediaAdmin;
use weft_store::{AdminOn, Error, Result};

use crate::{Homeserver, Hs};

/// Proof that a request comes from an admin.
pub struct Admin(AdminOn<Homeserver>);

impl Deref for Admin {
    type Target = AdminOn<Homeserver>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Clone for Admin {
    fn clone(&self) -> Self {
        Self(self.on(&self.hs))
    }
}

impl From<Admin> for Operator {
    fn from(admin: Admin) -> Self {
        Self::of(admin.on::<weft_federation::FederationLayer>(&admin.hs))
    }
}

impl Admin {
    #[expect(clippy::disallowed_methods, reason = "the account was just checked")]
    pub fn check(hs: &Hs, user: OwnedUserId) -> Result<Self> {
        user::require_admin(&hs.reader(), &user).map(|()| Self(AdminOn::unchecked(hs.clone(), user)))
    }

    /// The holder of the server's key, who acts as the server's own user.
    #[expect(clippy::disallowed_methods, reason = "the operator is the proof")]
    pub fn of_operator(hs: &Hs, _: &Operator) -> Result<Self> {
        Ok(Self(AdminOn::unchecked(hs.clone(), weft_services::server_notices::server_user(hs)?)))
    }

    pub fn links(&self) -> LinkAdmin {
        LinkAdmin(self.on::<weft_federation::FederationLayer>(&self.hs))
    }

    pub fn media(&self) -> MediaAdmin {
        MediaAdmin(self.on::<weft_media::MediaLayer>(&self.hs))
    }

    pub fn registration(&self) -> TokenAdmin {
        TokenAdmin(self.on::<weft_accounts::AccountLayer>(&self.hs))
    }

    fn require_local(&self, user: &UserId) -> Result<()> {
        if self.hs.is_local(user) { Ok(()) } else { Err(Error::invalid_param("That user is not of this server.")) }
    }
}

weft_store::catalog!(closure::TABLES, deletion::TABLES, history::TABLES, rooms::TABLES);
