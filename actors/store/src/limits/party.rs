//! Whom a request counts against.

use std::net::{IpAddr, Ipv6Addr};

use ruma::{OwnedServerName, OwnedUserId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
}

/// The block of addresses that counts as one client. One household has a whole IPv6 /64.
pub fn address_block(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}
