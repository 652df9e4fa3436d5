// Where a study's records go. Each host answers the same questions:
//   state(who): the code as it knows it, its `slot` and `run` if it has them, and its saved `steps`
//   join(who): the same, after giving it a slot
//   send(record): "saved"; "rival" if that step is already there; "stray" if the run is unknown
// A Refusal will not pass by trying again. Any other error may.
"use strict";

const PATIENCE_MS = 10000;

class Refusal extends Error {
  constructor(key, values) {
    super(say(key, values));
    this.key = key;
  }
}

const randomName = () => Array.from(crypto.getRandomValues(new Uint32Array(2)), (each) => each.toString(36)).join("");

// FNV-1a. The browser's own digests are missing on plain HTTP.
function hash(text, start) {
  return [...text].reduce((sum, letter) => Math.imul(sum ^ letter.codePointAt(0), 16777619) >>> 0, start);
}

// Someone who comes back may type their code in another case.
const isSameCode = (one, other) => one?.toLowerCase() === other?.toLowerCase();

function summary({ session, block, points, seconds, time }) {
  return { session, block, points, seconds, time };
}

function refusalFor(status) {
  if (status === 409) return new Refusal("full");
  if (status === 413) return new Refusal("server_full");
  return status >= 400 && status < 500 && ![408, 429].includes(status) ? new Refusal("refused", { n: status }) : null;
}

function inTime(promise) {
  return Promise.race([promise, pause(PATIENCE_MS).then(() => Promise.reject(new Error("no answer")))]);
}

async function post(address, body) {
  const stop = new AbortController();
  setTimeout(() => stop.abort(), PATIENCE_MS);
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(address, { method: "POST", headers, body: JSON.stringify(body), signal: stop.signal });
  if (!response.ok) throw refusalFor(response.status) ?? new Error(`the server answered ${response.status}`);
  return response.json();
}

const linkParameters = async () => Object.fromEntries(new URLSearchParams(location.search));

function numberInLink(value, most) {
  if (!/^\d+$/.test(value) || value < 1 || value > most) throw new Refusal("bad_link");
  return Number(value);
}

const LAB = {
  parameters: linkParameters,
  knowsRuns: true,
  state: ({ participant, pilot }) => post("api/state", { experiment: STUDY.id, participant, pilot }),
  join: ({ participant, pilot }) => post("api/join", { experiment: STUDY.id, participant, pilot }),
  send: async (record) => (await post("api/record", record)).outcome,
};

// With nobody to count the participants, only the link can keep the balance or name the session.
const NO_SERVER = {
  parameters: linkParameters,
  state: async ({ participant, link }) => ({ participant, steps: {}, session: numberInLink(link.session ?? 1, STUDY.sessions) }),
  async join(who) {
    const slot = numberInLink(who.link.slot ?? (hash(who.participant.toLowerCase(), 7) % STUDY.slots) + 1, STUDY.slots);
    return { ...(await this.state(who)), slot, run: randomName() };
  },
};

// JATOS never shows a page its results. So the batch session holds each slot's holder, and the study
// session what this run has saved.
const JATOS = {
  parameters: () => new Promise((resolve) => jatos.onLoad(() => resolve(jatos.urlQueryParameters))),
  // Other participants can read the batch session.
  mark: (participant) => [7, 2166136261].map((start) => hash(STUDY.id + participant.toLowerCase(), start)).join("-"),
  // A key a slot, since JATOS takes no change of more than 64 kB. A study that 0.3 began has a list.
  holders() {
    const listed = jatos.batchSession.get(STUDY.id) ?? [];
    return Array.from({ length: STUDY.slots }, (_, index) => jatos.batchSession.get(`${STUDY.id}-${index + 1}`) ?? listed[index]);
  },

  // `changed` gives a slot's index and its new holder, or nothing.
  // Of two writes at once JATOS takes only the first, so a failure says little until it repeats.
  async change(changed) {
    for (let attempt = 0; attempt < 8; attempt++) {
      const [index, holder] = changed(this.holders()) ?? [];
      try {
        return holder && (await inTime(jatos.batchSession.set(`${STUDY.id}-${index + 1}`, holder)));
      } catch {
        await pause(150 * (1 + attempt) * (0.5 + Math.random()));
      }
    }
    throw new Refusal("no_channel");
  },

  // jatos.js rejects with a string, such as "POST to /resultData failed: 400, Bad Request, ...".
  async request(promise) {
    try {
      await inTime(promise);
    } catch (error) {
      const status = /too large|exceeds/i.test(error) ? 413 : Number(/failed: (\d{3})\b/.exec(error)?.[1]);
      throw refusalFor(status) ?? new Error(error);
    }
  },

  async state({ participant, pilot }) {
    const holders = pilot ? [] : this.holders();
    const index = holders.findIndex((each) => each?.mark === this.mark(participant));
    const { done = 0, time, failed } = holders[index] ?? {};
    const saved = isSameCode(jatos.studySessionData?.participant, participant) ? jatos.studySessionData : {};
    const steps = { ...saved.steps, ...(failed ? { failed: {} } : {}) };
    if (done) steps[done > 1 ? `finished-${done}` : "finished"] ??= { time };
    const slot = saved.slot ?? (index < 0 ? undefined : index + 1);
    const full = !slot && holders.filter((each) => each && !each.failed).length >= STUDY.slots;
    return { participant: saved.participant ?? participant, steps, slot, run: saved.run, session: done + 1, full };
  },

  async join(who) {
    if (who.pilot) return NO_SERVER.join(who);
    const mark = this.mark(who.participant);
    await this.change((holders) => {
      if (holders.some((each) => each?.mark === mark)) return null;
      const free = holders.findIndex((each) => !each || each.failed);
      if (free < 0) throw new Refusal("full");
      return [free, { mark }];
    });
    return { ...(await this.state(who)), run: randomName() };
  },

  async send(record) {
    const { participant, slot, run, step, session, time } = record;
    await this.request(jatos.appendResultData(`${JSON.stringify(record)}\n`));
    if (!slot) return "saved";
    const before = jatos.studySessionData?.run === run ? jatos.studySessionData.steps : {};
    await this.request(jatos.setStudySessionData({ participant, slot, run, steps: { ...before, [step]: summary(record) } }));
    if (/^(finished|failed)/.test(step) && !record.pilot) {
      const news = step === "failed" ? { failed: true } : { done: session, time };
      const marked = (holders) => (holders[slot - 1]?.mark === this.mark(participant) ? [slot - 1, { ...holders[slot - 1], ...news }] : null);
      await this.change(marked).catch(() => {}); // the answers are saved all the same
    }
    return "saved";
  },

  // JATOS's own last page is an error for a run that was not finished, so that stays on ours.
  leave(address, finished, why) {
    if (address) jatos.endStudyAndRedirect(address, finished, why);
    else if (finished) jatos.endStudy(true);
    else jatos.endStudyAjax(false, why);
  },
};

const HOSTS = { lab: LAB, none: NO_SERVER, jatos: JATOS };
