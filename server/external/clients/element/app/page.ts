// Starts Element in a page. The npm package is the whole interface, but has no entry point and no platform.

import SdkConfig from "element/SdkConfig";

type Screen = { screen: string; params: Record<string, string> };

const config = await (await fetch("config.json")).json();
// Some modules read the config and translate as they load.
SdkConfig.put(config);
await (await import("element/languageHandler")).setLanguage("en");
const { default: MatrixChat } = await import("element/components/structures/MatrixChat");
const { default: BasePlatform } = await import("element/BasePlatform");
const { default: PlatformPeg } = await import("element/PlatformPeg");
const { default: Discovery } = await import("element/utils/AutoDiscoveryUtils");
const { MatrixClientPeg } = await import("element/MatrixClientPeg");
const { setTheme } = await import("element/theme");
const { createElement } = await import("element/react");
const { render } = await import("element/react-dom");

class Platform extends BasePlatform {
  getConfig = async (): Promise<object> => config;
  getAppVersion = async (): Promise<string> => "test";
  getHumanReadableName = (): string => "Web";
  getDefaultDeviceDisplayName = (): string => "Element in Chromium";
  requestNotificationPermission = async (): Promise<string> => "denied";
  reload = (): void => location.reload();
}

function addressed(): Screen {
  const [screen = "", query] = location.hash.slice("#/".length).split("?");
  return { screen: decodeURIComponent(screen), params: Object.fromEntries(new URLSearchParams(query)) };
}

navigator.serviceWorker.onmessage = ({ ports }) => ports[0]?.postMessage(MatrixClientPeg.get()?.getAccessToken());
const controlled = new Promise((resolve) => navigator.serviceWorker.addEventListener("controllerchange", resolve));
await navigator.serviceWorker.register("service-worker.js");
if (!navigator.serviceWorker.controller) await controlled;

PlatformPeg.set(new Platform());
await setTheme("light");
SdkConfig.add({ validated_server_config: await Discovery.validateServerConfigWithStaticUrls(config.homeserver) });

const app = render(
  createElement(MatrixChat, {
    config: SdkConfig.get(),
    realQueryParams: {},
    startingFragmentQueryParams: {},
    initialScreenAfterLogin: addressed(),
    defaultDeviceDisplayName: PlatformPeg.get().getDefaultDeviceDisplayName(),
    onTokenLoginCompleted: () => undefined,
    onNewScreen: (screen: string) => history.replaceState(null, "", `#/${screen}`),
  }),
  document.getElementById("matrixchat"),
);
Object.assign(window, { matrixChat: app });
addEventListener("hashchange", () => app.showScreen(addressed().screen, addressed().params));
