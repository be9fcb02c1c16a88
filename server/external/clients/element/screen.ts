// Element's controls in one page.

import type { Locator, Page } from "playwright-core";

export interface Upload {
  name: string;
  mimeType: string;
  buffer: Buffer;
}

export class Screen {
  readonly page: Page;
  /** The element that scrolls. */
  readonly timeline: Locator;
  readonly panel: Locator;
  readonly roomList: Locator;
  readonly #site: string;
  readonly #dialog: Locator;

  constructor(page: Page, site: string) {
    [this.page, this.#site] = [page, site];
    this.timeline = page.locator(".mx_RoomView_body .mx_RoomView_messagePanel");
    this.panel = page.locator(".mx_RightPanel");
    this.roomList = page.locator(".mx_RoomList");
    this.#dialog = page.locator(".mx_Dialog");
  }

  press(name: string, within: Locator | Page = this.page): Promise<void> {
    return within.getByRole("button", { name, exact: true }).click();
  }

  #field(name: string, within: Locator | Page = this.page): Locator {
    return within.getByRole("textbox", { name, exact: true });
  }

  /** A message that the server has acknowledged. */
  message(text: string, within: Locator = this.timeline): Locator {
    const body = this.page.locator(".mx_EventTile_body").getByText(text, { exact: true });
    return within.locator('.mx_EventTile[data-event-id^="$"]').filter({ has: body });
  }

  async signUp(user: string, password: string, token: string): Promise<void> {
    await this.page.goto(`${this.#site}#/register`);
    await this.#field("Username").fill(user);
    await this.#field("Password").fill(password);
    await this.#field("Confirm password").fill(password);
    await this.press("Register");
    await this.#field("Registration token").fill(token);
    await this.press("Continue");
    await this.press("Skip");
    await this.roomList.waitFor();
  }

  async logIn(user: string, password: string): Promise<void> {
    await this.page.goto(`${this.#site}#/login`);
    await this.#field("Username").fill(user);
    await this.#field("Password").fill(password);
    await this.press("Sign in");
  }

  async setUpRecovery(): Promise<void> {
    await this.press("User menu");
    await this.page.getByRole("menuitem", { name: "Security & Privacy" }).click();
    await this.press("Set up", this.#dialog);
    await this.press("Continue", this.#dialog);
    await this.press("Copy", this.#dialog);
    await this.press("Continue", this.#dialog);
    await this.press("Done", this.#dialog);
    await this.#dialog.waitFor({ state: "detached" });
  }

  /** The names of the emoji that a verification shows. */
  async emoji(): Promise<string[]> {
    const labels = this.page.locator(".mx_VerificationShowSas_emojiSas_label");
    await labels.first().waitFor();
    return labels.allInnerTexts();
  }

  /** The room is made when the first message is sent. */
  async startChat(user: string): Promise<void> {
    await this.press("Start chat");
    await this.#dialog.getByRole("textbox").fill(user);
    await this.#dialog.locator(".mx_InviteDialog_tile--room").filter({ hasText: user }).click();
    await this.press("Go", this.#dialog);
    await this.page.getByText("Send your first message to invite").waitFor();
  }

  async createRoom(name: string): Promise<void> {
    await this.press("Add room");
    await this.page.getByRole("menuitem", { name: "New room" }).click();
    await this.#field("Name", this.#dialog).fill(name);
    await this.press("Create room", this.#dialog);
    await this.#opened(name);
  }

  /** A private space with one room, to which one user is invited. */
  async createSpace(name: string, room: string, user: string): Promise<void> {
    await this.press("Create a space");
    await this.page.getByRole("button", { name: /^Private/ }).click();
    await this.#field("Name").fill(name);
    await this.press("Create");
    await this.page.getByRole("button", { name: /^Me and my teammates/ }).click();
    await this.page.getByPlaceholder("General").fill(room);
    await this.page.getByPlaceholder("Random").fill("");
    await this.press("Continue");
    await this.press("Invite by username");
    await this.#dialog.getByRole("textbox").fill(user);
    await this.#dialog.locator(".mx_InviteDialog_tile--room").filter({ hasText: user }).click();
    await this.press("Invite", this.#dialog);
    await this.#dialog.waitFor({ state: "detached" });
  }

  listed(name: string): Locator {
    return this.roomList.locator(".mx_RoomTile").filter({ has: this.page.getByText(name, { exact: true }) });
  }

  async open(name: string): Promise<void> {
    await this.listed(name).click();
    await this.#opened(name);
  }

  async accept(name: string, button = "Accept"): Promise<void> {
    await this.listed(name).click();
    await this.press(button, this.page.locator(".mx_RoomPreviewBar"));
    await this.#opened(name);
  }

  async #opened(name: string): Promise<void> {
    await this.page.locator(".mx_RoomHeader_heading").getByText(name, { exact: true }).waitFor();
    await this.page.locator(".mx_RoomView_body .mx_BasicMessageComposer_input").waitFor();
  }

  /** Types a message or a command, and sends it. */
  async type(text: string, within: Locator = this.page.locator(".mx_RoomView_body")): Promise<void> {
    await within.locator(".mx_MessageComposer .mx_BasicMessageComposer_input").fill(text);
    await this.press("Send message", within);
  }

  async say(text: string, within?: Locator): Promise<void> {
    await this.type(text, within);
    await this.message(text, within).waitFor();
  }

  async sendImage(image: Upload): Promise<void> {
    await this.page.locator(".mx_RoomView_body input[type=file]").setInputFiles(image);
    await this.press("Upload", this.#dialog);
  }

  /** Uses one of the buttons that show over a message. */
  async act(text: string, action: string): Promise<void> {
    await this.message(text).locator(".mx_EventTile_line").hover();
    await this.press(action, this.message(text));
  }

  async edit(text: string, replacement: string): Promise<void> {
    await this.act(text, "Edit");
    await this.#field("Edit message").fill(replacement);
    await this.press("Save", this.timeline);
  }

  /** The messages of the open room that a search finds, without those around them. */
  async search(term: string): Promise<Locator> {
    await this.page.locator(".mx_RoomHeader_infoWrapper").click();
    await this.panel.getByPlaceholder("Search messages…").fill(term);
    await this.panel.getByPlaceholder("Search messages…").press("Enter");
    return this.page.locator(
      ".mx_RoomView_searchResultsPanel .mx_EventTile:not(.mx_EventTile_contextual) .mx_EventTile_body",
    );
  }
}
