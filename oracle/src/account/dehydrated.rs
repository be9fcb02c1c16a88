//! Dehydrated devices, which are devices like any other but for having no token.

use serde_json::{Value, json};

use super::{
    Model, Subject, Who,
    keys::DeviceKeys,
    pattern::same,
    people::{Device, Open, device_id},
    step::{FORBIDDEN, NOT_FOUND},
};

const PATH: &str = "/_matrix/client/unstable/org.matrix.msc3814.v1/dehydrated_device";
/// Each new one takes the number that the last did not.
const NUMBERS: [u8; 2] = [3, 4];

pub(super) struct Dehydrated {
    pub device: u8,
    data: Value,
    /// Reading takes nothing out.
    pub inbox: Vec<Value>,
}

impl Model {
    pub(super) fn dehydrate(&mut self, user: Who, keep: bool) {
        let old = self[user].dehydrated.as_ref().map(|it| it.device);
        // The bridge takes its users' messages, and other probes may have made a device of such a number.
        if user == Who::Ghost || NUMBERS.iter().any(|it| old != Some(*it) && self[user].devices.contains_key(it)) {
            return;
        }
        self.touch(Subject::Dehydrated(user));
        if !keep {
            let ask = self.by(user, Open::Suspended, format!("DELETE {PATH}")).needs(old.is_some(), NOT_FOUND);
            let done = self.ask("dehydrated_device", ask.gives(json!({"device_id": old.map(device_id)})));
            return self.remove_devices(user, |number| done && Some(number) == old);
        }
        let device = NUMBERS[usize::from(old == Some(NUMBERS[0]))];
        let (keys, mut body) = DeviceKeys::whole(user, device, [(); 3].map(|()| self.serial()));
        let (data, name) = (json!({"algorithm": "x.pickle", "n": self.serial}), format!("dry {}", self.serial));
        (body["device_id"], body["device_data"]) = (device_id(device).into(), data.clone());
        body["initial_device_display_name"] = json!(name);
        let ask = self.by(user, Open::Suspended, format!("PUT {PATH}")).with(body);
        if self.ask("dehydrated_device", ask.gives(json!({"device_id": device_id(device)}))) {
            self.remove_devices(user, |number| Some(number) == old);
            self[user].devices.insert(device, Device { name: Some(name), keys, ..Device::default() });
            self[user].dehydrated = Some(Dehydrated { device, data, inbox: Vec::new() });
            self.keys_changed(user);
        }
    }

    pub(super) fn look_at_dehydrated(&mut self, user: Who) {
        let own = self[user].dehydrated.as_ref();
        let shown =
            own.map_or(json!({}), |it| json!({"device_id": device_id(it.device), "device_data": same(&it.data)}));
        let ask = self.by(user, Open::Suspended, format!("GET {PATH}")).needs(own.is_some(), NOT_FOUND).gives(shown);
        let inboxes = NUMBERS.map(|number| {
            let inbox = own.filter(|it| it.device == number).map(|it| &it.inbox);
            self.by(user, Open::Suspended, format!("GET {PATH}/{}/events", device_id(number)))
                .paged("events", ("next_batch", "from"), 2)
                .needs(inbox.is_some(), FORBIDDEN)
                .gives(json!({"events": inbox}))
        });
        for ask in inboxes.into_iter().chain([ask]) {
            self.ask("dehydrated_device", ask);
        }
    }
}
