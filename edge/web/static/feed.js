// The one way for a page to get data: with a time limit, retries, no late answers, and its age shown once it is stale.
import { api, ApiError } from "./api.js";
import { fill, h, redraw } from "./dom.js";
import { capital, counted } from "./ui.js";

const STALE_MS = 2000; // of waiting for an answer
const RETRY_MS = 700;

/**
 * An element that calls `load(get)` while it is in the page, and shows `draw(data)` whenever the data differ.
 * `everyMs` keeps it current. `placeholder` stands in until the first answer.
 * With `volatile`, old data would mislead, so `draw` gets null for as long as they are stale or missing.
 */
export const feed = (load, draw, options = {}) => Object.assign(new Feed(), { load, draw, ...options });

export const refresh = () => document.querySelectorAll("data-feed").forEach((one) => one.reload());

class Feed extends HTMLElement {
  limitMs = 10_000;
  #banner = h("div", { class: "slot", role: "status" });
  #content = h("div", { class: "slot" });
  #attempt; #next; #ticker; #drawn; #error; #loadedAt; #waitingSince;

  get loaded() {
    return Boolean(this.#loadedAt);
  }

  connectedCallback() {
    fill(this, this.#banner, this.#content);
    if (!this.loaded) fill(this.#content, this.volatile ? this.draw(null) : this.placeholder);
    this.#ticker = setInterval(() => this.#showAge(), 250);
    this.reload();
  }

  disconnectedCallback() {
    clearInterval(this.#ticker);
    this.#cancel();
  }

  /** An answer to any earlier request is dropped. */
  async reload() {
    this.#cancel();
    if (!this.isConnected) return;
    const { signal } = (this.#attempt = new AbortController());
    const get = (path, query, { method = "GET", ...options } = {}) => api(method, path, { ...options, query, signal, limitMs: this.limitMs });
    this.#waitingSince ??= Date.now();
    const [data, error] = await this.load(get).then((loaded) => [loaded], (failure) => [null, failure]);
    if (signal.aborted) return;
    this.#error = error;
    if (this.everyMs || error?.passing) this.#schedule(error ? RETRY_MS : this.everyMs);
    if (!error) {
      [this.#loadedAt, this.#waitingSince] = [Date.now(), null];
      this.#show(data);
    }
    this.#showAge();
    if (error && !(error instanceof ApiError)) throw error;
  }

  #cancel() {
    clearTimeout(this.#next);
    this.#attempt?.abort();
  }

  /** A hidden tab rests, and its data age meanwhile. */
  #schedule(ms) {
    this.#next = setTimeout(() => {
      if (!document.hidden) return this.reload();
      this.#waitingSince ??= Date.now();
      this.#schedule(RETRY_MS);
    }, ms);
  }

  #show(data) {
    const text = JSON.stringify(data);
    if (text !== this.#drawn) redraw(this.#content, this.draw(data));
    this.#drawn = text;
  }

  #showAge() {
    const refused = this.#error && !(this.#error.passing && this.#loadedAt);
    const stale = Boolean(refused || (this.#waitingSince && Date.now() - this.#waitingSince > STALE_MS));
    this.classList.toggle("stale", stale);
    if (!stale) return fill(this.#banner);
    if (this.volatile) this.#show(null);
    const cause = `${capital(this.#error?.message ?? "the terminal has not answered yet")}.`;
    if (this.#banner.querySelector("b")?.textContent !== cause) { // a screen reader says the cause once, and not each second
      fill(this.#banner, h("p", { class: `notice ${this.#error ? "bad" : "warn"}` }, h("b", {}, cause), h("span", { "aria-live": "off" })));
    }
    const retrying = this.everyMs || !this.#error || this.#error.passing;
    this.#banner.querySelector("span").textContent = [this.#loadedAt && `Last updated ${age(this.#loadedAt)} ago.`, retrying && "Still trying."].filter(Boolean).join(" ");
  }
}
customElements.define("data-feed", Feed);

function age(since) {
  const seconds = Math.round((Date.now() - since) / 1000);
  return seconds < 120 ? `${seconds} s` : seconds < 7200 ? `${Math.round(seconds / 60)} min` : counted(Math.round(seconds / 3600), "hour");
}
