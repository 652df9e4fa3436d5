// Each step is kept in the browser as it ends, and then sent until a server has taken it.
"use strict";

const RETRY_MS = 1500;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

class Refusal extends Error {}

async function post(address, body) {
  const response = await fetch(address, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(10000),
  });
  if (response.status === 409) throw new Refusal("Every place in this study has been taken.");
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  return response.json();
}

const HOSTS = {
  none: {
    parameters: async () => Object.fromEntries(new URLSearchParams(location.search)),
    // With nobody to count the participants, only a slot in the link keeps the balance.
    async begin(participant, parameters) {
      const hash = [...participant].reduce((sum, letter) => (31 * sum + letter.codePointAt(0)) % 1000003, 7);
      const slot = Number(parameters.slot ?? (hash % STUDY.slots) + 1);
      if (!Number.isInteger(slot) || slot < 1 || slot > STUDY.slots) {
        throw new Refusal(`The slot in this link must be from 1 to ${STUDY.slots}.`);
      }
      return { slot };
    },
  },
  lab: {
    parameters: () => HOSTS.none.parameters(),
    begin: (participant) => post("api/begin", { participant }),
    send: (record) => post("api/record", record),
  },
  jatos: {
    parameters: () => new Promise((resolve) => jatos.onLoad(() => resolve(jatos.urlQueryParameters))),
    // Of two writes at once JATOS takes only the first. The other fails, and is tried again.
    async begin(participant) {
      const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(STUDY.id + participant));
      const mark = new Uint32Array(digest).slice(0, 3).join("-"); // others can read the session
      const taken = jatos.batchSession.get(STUDY.id) ?? [];
      if (!taken.includes(mark)) {
        if (taken.length >= STUDY.slots) throw new Refusal("Every place in this study has been taken.");
        await jatos.batchSession.set(STUDY.id, [...taken, mark]);
      }
      return { slot: [...taken, mark].indexOf(mark) + 1 };
    },
    send: (record) => jatos.appendResultData(`${JSON.stringify(record)}\n`),
    leave: (address) => (address ? jatos.endStudyAndRedirect(address) : jatos.endStudy()),
  },
};

class Logbook {
  constructor(participant) {
    this.participant = participant;
    this.prefix = `${STUDY.id}/${JSON.stringify(participant)}/`;
    this.host = HOSTS[HOST];
    this.records = [];
    for (let record; (record = this.recall(this.records.length)); ) this.records.push(record);
    this.sent = this.recall("sent") ?? 0;
    this.done = new Set(this.records.map((record) => record.step));
  }

  recall(key) {
    try {
      return JSON.parse(localStorage.getItem(this.prefix + key));
    } catch {
      return null;
    }
  }

  keep(key, value) {
    try {
      localStorage.setItem(this.prefix + key, JSON.stringify(value));
    } catch {
      // Storage is off or full. The records are still sent, and still in the download.
    }
  }

  async begin(parameters) {
    for (this.slot = this.records[0]?.slot; ; await pause(RETRY_MS * (0.5 + Math.random()))) {
      try {
        const { slot, done = [] } = await this.host.begin(this.participant, parameters);
        this.slot ??= slot;
        // Steps that were done in another browser. Their points are not handed out.
        this.partial = done.some((step) => step.startsWith("trial") && !this.done.has(step));
        done.forEach((step) => this.done.add(step));
        break;
      } catch (error) {
        if (error instanceof Refusal) throw error;
        document.getElementById("saving").hidden = false;
      }
    }
    document.getElementById("saving").hidden = true;
    this.sendAll();
  }

  add(step, content = {}) {
    const { participant, slot } = this;
    const stamp = { format: "hetevidence-step", format_version: 1, experiment: STUDY.id, participant, slot, step };
    const record = { ...stamp, time: new Date().toISOString(), ...content };
    this.keep(this.records.length, record);
    this.records.push(record);
    this.done.add(step);
    this.sendAll();
  }

  get allSent() {
    return this.sent >= this.records.length;
  }

  async sendAll() {
    if (this.sending || !this.host.send) return;
    this.sending = true;
    while (!this.allSent) {
      try {
        await this.host.send(this.records[this.sent]);
        this.keep("sent", ++this.sent);
        document.getElementById("saving").hidden = true;
      } catch {
        document.getElementById("saving").hidden = false;
        await pause(RETRY_MS);
      }
    }
    this.sending = false;
  }

  total(name, counts) {
    const trials = this.records.filter((record) => record.step.startsWith("trial"));
    return trials.filter(counts).reduce((sum, record) => sum + record[name], 0);
  }

  get score() {
    return this.total("points", (record) => record.block > 0);
  }

  download() {
    const lines = this.records.map((record) => `${JSON.stringify(record)}\n`);
    const href = URL.createObjectURL(new Blob(lines, { type: "text/plain" }));
    html("a", { href, download: `slot-${this.slot}-${Date.now()}.jsonl` }).click();
  }
}
