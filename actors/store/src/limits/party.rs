//! Whom a request counts against.

use std::{
    borrow::Cow,
    net::{IpAddr, Ipv6Addr},
};

use ruma::{OwnedServerName, OwnedUserId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Party {
    /// Someone who has not proved who they are.
    Address(IpAddr),
    User(OwnedUserId),
    Server(OwnedServerName),
    /// An application service that the operator has freed from limits.
    Unlimited,
}

impl Party {
    pub fn at(address: IpAddr) -> Self {
        Self::Address(address_block(address))
    }

    /// What a [`Limiter`](super::Limiter) knows the party by. A server may be named as an address, but not with a space.
    pub fn key(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Address(address) => Some(format!(" {address}").into()),
            Self::User(user) => Some(user.as_str().into()),
            Self::Server(server) => Some(server.as_str().into()),
            Self::Unlimited => None,
        }
    }
}

/// The block of addresses that counts as one client. One household has a whole IPv6 /64.
pub fn address_block(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
