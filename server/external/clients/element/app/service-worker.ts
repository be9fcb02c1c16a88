// Element puts legacy media URLs in its pages, and relies on a service worker to turn them into authenticated requests.

type Fetch = Event & { request: Request; clientId: string; respondWith(response: Promise<Response>): void };
declare const clients: { claim(): Promise<void>; get(id: string): Promise<MessagePort> };

const LEGACY = /\/_matrix\/media\/v3\/(download|thumbnail)\//;

async function authenticated({ request, clientId }: Fetch): Promise<Response> {
  const { port1, port2 } = new MessageChannel();
  const answer = new Promise<MessageEvent<string>>((resolve) => {
    port1.onmessage = resolve;
  });
  (await clients.get(clientId)).postMessage("token", [port2]);
  const headers = { authorization: `Bearer ${(await answer).data}` };
  return fetch(request.url.replace(LEGACY, "/_matrix/client/v1/media/$1/"), { headers });
}

addEventListener("activate", () => clients.claim());
addEventListener("fetch", (event) => {
  const asked = event as Fetch;
  if (LEGACY.test(asked.request.url)) asked.respondWith(authenticated(asked));
});
