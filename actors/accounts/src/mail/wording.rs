//! What each letter says. All are plain text, and their headers hold no text of a user's.

use std::time::{Duration, UNIX_EPOCH};

use lettre::{
    Message,
    message::{
        Mailbox,
        header::{ContentType, HeaderName, HeaderValue},
    },
};
use ruma::UserId;
use weft_store::{Error, Result, config::Email, db::Global};

use crate::{
    AccountLayer,
    digest_records::{DIGESTS, UNSUBSCRIBE},
    letters::{Asker, Letter, Matter, Purpose, Unread},
    user::proof::{self, Offer},
};

const MAX_NAME_CHARS: usize = 80;
const MAX_ROOMS: usize = 20;

fn page(hs: &AccountLayer, name: &str) -> String {
    hs.config.page(name).unwrap_or_default()
}

async fn of_proof(hs: &AccountLayer, to: &str, purpose: Purpose, asker: Asker) -> Result<(String, String)> {
    let server = hs.name();
    let (subject, wish) = match purpose {
        Purpose::SignUp => ("Confirm your address", format!("make an account on {server} with this address")),
        Purpose::Reset => ("Reset your password", format!("reset the password of your account on {server}")),
        Purpose::Add => ("Confirm your address", format!("add this address to an account on {server}")),
    };
    let who = match &asker {
        Asker::App(_, from) => format!("An app at the network address {from}"),
        Asker::Page { .. } => "Someone".to_owned(),
    };
    let advice = match proof::offer(hs, to, purpose, asker).await? {
        Offer::Link(token) => {
            format!("To go on, open this link within an hour:\n\n{}", page(hs, &format!("verify?token={token}")))
        }
        Offer::Taken(user) => {
            format!("The address belongs to {user} already. Sign in here:\n\n{}", page(hs, "sign-in"))
        }
        Offer::NoAccount => "No account there has this address. Try another, or ask the server's admin.".to_owned(),
        Offer::NoPassword(user) => {
            format!("{user} signs in through an organisation, and has no password here. Ask that to reset yours.")
        }
    };
    let text =
        format!("{who} asked to {wish}.\n\n{advice}\n\nIf that was not you, ignore this mail. Nothing has changed.\n");
    Ok((format!("{subject} on {server}"), text))
}

/// A name can't start a line of its own, and so can't pass for our words.
fn line(Unread { name, messages }: &Unread) -> String {
    let name = name.chars().map(|it| if it.is_control() || it.is_whitespace() { ' ' } else { it });
    let name = String::from_iter(name.take(MAX_NAME_CHARS));
    match messages {
        None => format!("- An invite to \"{name}\"\n"),
        Some(1) => format!("- 1 message in \"{name}\"\n"),
        Some(count) => format!("- {count} messages in \"{name}\"\n"),
    }
}

fn of_digest(hs: &AccountLayer, user: &UserId, rooms: &[Unread], link: &str) -> (String, String) {
    let mut list = String::from_iter(rooms.iter().take(MAX_ROOMS).map(line));
    list.extend((rooms.len() > MAX_ROOMS).then(|| format!("- More in {} other rooms\n", rooms.len() - MAX_ROOMS)));
    let text = format!(
        "These wait for {user}:\n\n{list}\nOpen your Matrix app to read them.\n\nTo stop these mails:\n{link}\n"
    );
    (format!("Unread messages on {}", hs.name()), text)
}

/// Stores the letter's link, and gives the mail. `None` if there is no longer anything to send.
pub(super) async fn message(hs: &AccountLayer, settings: &Email, letter: Letter) -> Result<Option<Message>> {
    // An imported address can be anything.
    let Ok(address) = letter.to.parse() else { return Ok(None) };
    let header = |name, value: String| HeaderValue::new(HeaderName::new_from_ascii_str(name), value);
    let mut mail = Message::builder()
        .from(settings.from.clone())
        .to(Mailbox::new(None, address))
        .date(UNIX_EPOCH + Duration::from_millis(hs.now_ms()))
        .message_id(Some(format!("<{}@{}>", hs.rt.entropy.token(24), settings.from.email.domain())))
        .header(ContentType::TEXT_PLAIN)
        .raw_header(header("MIME-Version", "1.0".to_owned()))
        .raw_header(header("Auto-Submitted", "auto-generated".to_owned()));
    let (subject, text) = match letter.matter {
        Matter::Proof(purpose, asker) => of_proof(hs, &letter.to, purpose, asker).await?,
        Matter::Digest(user, _) if DIGESTS.of(&Global).get(&hs.reader(), (&user, &letter.to))?.is_none() => {
            return Ok(None);
        }
        Matter::Digest(user, rooms) => {
            let token = UNSUBSCRIBE.begin(hs, (user.clone(), letter.to)).await?;
            let link = page(hs, &format!("unsubscribe?token={token}"));
            mail = mail.raw_header(header("List-Unsubscribe", format!("<{link}>")));
            mail = mail.raw_header(header("List-Unsubscribe-Post", "List-Unsubscribe=One-Click".to_owned()));
            of_digest(hs, &user, &rooms, &link)
        }
    };
    mail.subject(subject).body(text).map(Some).map_err(Error::invariant)
}
