// One participant's steps. The host's record is the truth: the browser keeps a step only until the
// host has taken it. With no host, it keeps them until they have been downloaded and room is needed.
"use strict";

// Storage can be off or full, and then each of these quietly does nothing.
function attempt(action, otherwise) {
  try {
    return action();
  } catch {
    return otherwise;
  }
}

const stored = (key, where = "localStorage") => attempt(() => JSON.parse(window[where].getItem(key)), null);
const store = (key, value, where = "localStorage") => attempt(() => !window[where].setItem(key, JSON.stringify(value)), false);
const forget = (key, where = "localStorage") => attempt(() => window[where].removeItem(key));
const keysUnder = (prefix) => attempt(() => Object.keys(localStorage), []).filter((key) => key.startsWith(prefix));

class Logbook {
  // `who` has the participant's code, whether this is a pilot, and the link's parameters.
  constructor(host, who) {
    Object.assign(this, { host, who, steps: new Map(), records: [], offline: false, trouble: null, onChange() {} });
    this.prefix = `hetevidence/${STUDY.id}/${who.pilot ? "pilot" : "data"}/`;
    // Read before the host is asked, or a step that another tab was sending could be in neither.
    this.queue = keysUnder(`${this.prefix}step/`).map((key) => stored(key)).filter(Boolean);
    this.queue.sort((a, b) => a.order - b.order);
    this.kept = new Set(this.queue);
    this.order = Math.max(0, ...this.queue.map((record) => record.order));
  }

  keyOf({ participant, run, step }) {
    return `${this.prefix}step/${JSON.stringify([participant, run, step])}`;
  }

  isMine(record) {
    return record.participant === this.participant && record.run === this.run;
  }

  async open() {
    const state = await this.host.state(this.who);
    // Only the lab's server knows which run is this code's. Elsewhere the waiting steps say.
    const waiting = this.host.knowsRuns ? null : this.queue.find((each) => isSameCode(each.participant, state.participant) && each.slot);
    this.adopt({ ...state, participant: waiting?.participant ?? state.participant, slot: state.slot ?? waiting?.slot, run: state.run ?? waiting?.run });
  }

  async join() {
    this.adopt(await this.host.join(this.who));
  }

  adopt({ participant, slot, run, steps, session = 1, full }) {
    Object.assign(this, { participant, slot, run, full, steps: new Map(Object.entries(steps)) });
    this.records = this.queue.filter((record) => this.isMine(record));
    for (const record of this.records) if (!this.has(record.step)) this.steps.set(record.step, summary(record));
    for (this.session = session; this.has(this.inSession("finished")); ) this.session++;
    // Earlier participants' steps are sent too, but JATOS would file them under this one's result.
    if (!this.host.knowsRuns && run) this.queue = [...this.records];
  }

  has(step) {
    return this.steps.has(step);
  }

  // Whether a session was finished and the next, if there is one, not begun.
  get isAfterASession() {
    return this.has(this.inSession("finished", this.session - 1)) && this.session > 1 && !this.has(this.inSession("instructions"));
  }

  // The time of the next session, if that is still to come.
  get opensLater() {
    const opens = new Date(Date.parse(this.steps.get(this.inSession("finished", this.session - 1))?.time) + 3600e3 * STUDY.hours_apart);
    return this.session > 1 && STUDY.hours_apart > 0 && opens > Date.now() && !this.who.pilot ? opens : null;
  }

  get isDownloaded() {
    return stored(`${this.prefix}downloaded/${this.run}`)?.keys.length >= this.records.length;
  }

  inSession(step, session = this.session) {
    return session > 1 ? `${step}-${session}` : step;
  }

  add(step, content = {}) {
    if (this.trouble) throw this.trouble;
    const { participant, slot = 0, run = "", session } = this;
    const stamp = { format: "hetevidence-step", format_version: 2, experiment: STUDY.id, participant, slot, run, session, step };
    this.order = Math.max(this.order + 1, Date.now());
    const record = { ...stamp, pilot: this.who.pilot || undefined, time: new Date().toISOString(), order: this.order, ...content };
    if (stored(this.keyOf(record))) throw this.halt(new Refusal("other_window"));
    this.steps.set(step, summary(record));
    this.records.push(record);
    this.queue.push(record);
    this.keep();
    if (!this.offline) this.send();
  }

  // In order and with no gap, so that whatever survives a reload has all that came before it.
  keep() {
    for (const record of this.queue.filter((each) => !this.kept.has(each))) {
      const key = this.keyOf(record);
      if (stored(key) || !(store(key, record) || (this.makeRoom() && store(key, record)))) break;
      this.kept.add(record);
    }
    this.onChange();
  }

  get allKept() {
    return this.queue.every((record) => this.kept.has(record));
  }

  // Forgets the run that was downloaded longest ago, in any study.
  makeRoom() {
    const marks = keysUnder("hetevidence/").filter((key) => key.split("/")[3] === "downloaded");
    const oldest = marks.sort((a, b) => stored(a).time - stored(b).time).find((key) => !key.endsWith(`/${this.run}`));
    if (oldest) [...stored(oldest).keys, oldest].forEach((key) => forget(key));
    return Boolean(oldest);
  }

  halt(refusal) {
    this.trouble ??= refusal;
    this.onChange();
    return this.trouble;
  }

  // One try at all that waits. It resolves when there is no more to do for now.
  send() {
    this.sending = (this.sending ?? Promise.resolve()).then(() => (this.host.send ? this.sendQueue() : null));
    return this.sending;
  }

  async sendQueue() {
    while (this.queue.length) {
      const record = this.queue[0];
      const isMine = this.records.includes(record);
      try {
        const outcome = await this.host.send(record);
        if (stored(this.keyOf(record))?.order === record.order) forget(this.keyOf(record));
        if (outcome !== "saved" && isMine) this.halt(new Refusal(outcome === "rival" ? "other_window" : "forgotten"));
      } catch (error) {
        if (isMine || !(error instanceof Refusal)) {
          this.offline = !(error instanceof Refusal);
          return this.offline ? this.onChange() : this.halt(error);
        }
      }
      this.queue.shift();
      this.offline = false;
      this.keep();
    }
  }

  // Whether the host itself says that it has every step.
  async isSaved() {
    await this.send();
    if (this.queue.length || this.trouble || !this.host.send) return false;
    if (!this.host.knowsRuns) return true;
    const state = await this.host.state(this.who).catch(() => null);
    if (!state) return false;
    const isWhole = state.run === this.run && [...this.steps.keys()].every((step) => step in state.steps);
    if (!isWhole) this.halt(new Refusal("forgotten"));
    return isWhole;
  }

  // The trial that is under way, so that a reload gives nothing back. A tab's own storage has a
  // limit of its own, and may have room when the browser's has not.
  get underWay() {
    const key = `${this.prefix}trial/${this.run}`;
    const copies = [stored(key), stored(key, "sessionStorage")].filter((each) => each && !this.has(`trial-${each.trial}`));
    return copies.sort((a, b) => b.samples - a.samples)[0] ?? null;
  }

  set underWay(trial) {
    for (const where of ["localStorage", "sessionStorage"]) {
      if (trial) store(`${this.prefix}trial/${this.run}`, trial, where);
      else forget(`${this.prefix}trial/${this.run}`, where);
    }
  }

  total(name, counts) {
    const trials = [...this.steps].filter(([step, each]) => step.startsWith("trial") && counts(each));
    return trials.reduce((sum, [, each]) => sum + each[name], 0);
  }

  scoreIn(session) {
    return this.total("points", (each) => each.block > 0 && each.session === session);
  }

  download() {
    const lines = this.records.map((record) => `${JSON.stringify(record)}\n`);
    const href = URL.createObjectURL(new Blob(lines, { type: "text/plain" }));
    html("a", { href, download: `${this.who.pilot ? "pilot" : "slot"}-${this.slot}-${Date.now()}.jsonl` }).click();
    if (this.host.send) return;
    const mark = { time: Date.now(), keys: this.records.map((record) => this.keyOf(record)) };
    const key = `${this.prefix}downloaded/${this.run}`;
    if (!store(key, mark) && this.makeRoom()) store(key, mark);
  }
}
