// The order of events. A step that the logbook already has is skipped, so a reload resumes.
"use strict";

const RETRY_MS = 1500;
const codeInLink = (link) => tidiedCode(link.PROLIFIC_PID) || tidiedCode(link.participant);

async function patiently(display, request) {
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (error instanceof Refusal) throw error;
      showScreen(display, say("title"), html("p", { class: "warning" }, say("connecting")), {});
      await pause(RETRY_MS * (0.5 + Math.random()));
    }
  }
}

function loadPlan(slot) {
  return new Promise((onload, onerror) => document.head.append(html("script", { src: `plans/${slot}.js`, onload, onerror })));
}

// Runs of trials with one block and condition.
function blocksOf(session) {
  const blocks = new Map();
  for (const trial of PLAN.trials.filter((each) => each.session === session)) {
    const key = JSON.stringify([trial.block, trial.condition]);
    blocks.set(key, [...(blocks.get(key) ?? []), trial]);
  }
  return [...blocks.values()];
}

const unless = (isDone, trial) => ({ timeline: [trial], conditional_function: () => !isDone() });

// `place` is its number among this session's blocks, or 0 for practice. `before` are the last rules shown.
function blockTimeline(trials, place, count, before, log, focus) {
  const { block, condition } = trials[0];
  const rules = STUDY.conditions[condition];
  const clock = block > 0 && rules.blockSeconds;
  const timeLeft = () => clock - log.total("seconds", (each) => each.block === block);
  const isOver = ({ trial }) => log.has(`trial-${trial}`) || (clock && timeLeft() <= 0);
  const blockName = place ? say("block_of", { n: number(place), total: number(count) }) : say("practice");
  const opening = paragraph(["practice_opening", "first_opening"][place] ?? "later_opening");
  const show = (display) => showScreen(display, blockName, [opening, whatChanged(rules, before), rulesList(rules, before), ...explanation(rules)], { next: "start" });
  const played = trials.map((planned, index) => {
    const progress = (running) =>
      clock ? say("time_left", { n: number(Math.max(Math.ceil(timeLeft() - running), 0)) }) : say("round_of", { n: number(index + 1), total: number(trials.length) });
    // A function, or jsPsych would hand the plugin a copy.
    return unless(() => isOver(planned), { type: TrialPlugin, context: () => ({ log, planned, focus, blockName, progress }) });
  });
  return [unless(() => trials.every(isOver), { type: ScreensPlugin, show }), ...played];
}

function timeline(log, focus) {
  const once = ([step, trial]) => unless(() => log.has(step), trial);
  const screens = (step, show) => once([step, { type: ScreensPlugin, show }]);
  const blocks = blocksOf(log.session);
  const counted = blocks.filter(([first]) => first.block > 0);
  const rulesOf = (index) => STUDY.conditions[blocks[Math.max(index, 0)][0].condition];
  const told = log.inSession("instructions");
  const steps = log.session === 1 ? questionPages("before", log).map(once) : [];
  steps.push(screens(told, (display) => instructions(display, rulesOf(0)).then(() => log.add(told))));
  if (log.session === 1 && STUDY.check_attempts > 0) {
    steps.push(screens("check", async (display) => {
      await comprehensionCheck(display, rulesOf(0), log);
      if (log.has("failed")) throw new Refusal("failed_check");
    }));
  }
  blocks.forEach((trials, index) => steps.push(...blockTimeline(trials, counted.indexOf(trials) + 1, counted.length, rulesOf(index - 1), log, focus)));
  return log.session === STUDY.sessions ? [...steps, ...questionPages("after", log).map(once)] : steps;
}

// Resolves to the logbook of whoever is at the keyboard.
async function identify(display, host, link) {
  for (;;) {
    const participant = codeInLink(link) || history.state?.participant || (await askForCode(display));
    const log = new Logbook(host, { participant, link, pilot: "pilot" in link });
    await patiently(display, () => log.open());
    rememberCode(participant);
    const isOver = log.has("failed") || log.session > STUDY.sessions;
    if (!log.slot || isOver || (codeInLink(link) && log.session === 1)) return log;
    const session = STUDY.sessions > 1 && paragraph("session_of", { n: number(log.session), total: number(STUDY.sessions) });
    const buttons = { next: "next", ...(codeInLink(link) ? {} : { other: "someone_else" }) };
    if ((await showScreen(display, say("welcome_back"), [paragraph("your_code", { code: log.participant }), session], buttons)) === "next") return log;
    rememberCode(null);
  }
}

function requireOpen(log) {
  if (log.has("failed")) throw new Refusal("failed_check");
  if (log.session > STUDY.sessions) throw new Refusal("already_finished", { code: log.participant });
  if (!log.slot && log.full) throw new Refusal("full");
  const opens = new Date(Date.parse(log.steps.get(log.inSession("finished", log.session - 1))?.time) + 3600e3 * STUDY.hours_apart);
  if (log.session > 1 && STUDY.hours_apart > 0 && opens > Date.now() && !log.who.pilot) {
    throw new Refusal("too_soon", { time: opens.toLocaleString(TEXTS.language) });
  }
}

// A slot is taken only after consent.
async function admit(display, log) {
  requireOpen(log);
  const link = Object.fromEntries(Object.entries(log.who.link).slice(0, 30).map(([name, value]) => [name.slice(0, 100), String(value).slice(0, 500)]));
  if (!log.has("consent")) {
    const content = [...paragraphs(TEXTS.consent), html("p", { class: "soft" }, say("your_code", { code: log.participant }))];
    if ((await showScreen(display, say("title"), content, { next: "agree", decline: "decline" })) === "decline") {
      log.add(`declined-${randomName()}`);
      throw new Refusal("declined");
    }
    if (!log.run) await patiently(display, () => log.join());
    requireOpen(log);
    if (!log.has("consent")) log.add("consent", { text: TEXTS.consent });
  }
  log.add(`visit-${randomName()}`, { link, window: [innerWidth, innerHeight] });
}

async function play(display, log) {
  await patiently(display, () => loadPlan(log.slot));
  const focus = { losses: 0 };
  const stage = html("div", { id: "jspsych" });
  display.replaceChildren(stage);
  const jsPsych = initJsPsych({
    display_element: stage,
    on_interaction_data_update({ event }) {
      focus.losses += event === "blur";
      if (stage.isConnected && !log.trouble) log.add(`${event}-${randomName()}`);
    },
  });
  await jsPsych.run(timeline(log, focus));
  log.add(log.inSession("finished"));
}

// Shows how the saving goes, and rejects if it cannot go on.
function watch(log) {
  const banner = document.getElementById("saving");
  (async () => {
    for (;;) await pause(RETRY_MS).then(() => log.offline && log.send());
  })();
  window.addEventListener("beforeunload", (event) => log.allKept || event.preventDefault());
  return new Promise((_, reject) => {
    log.onChange = () => {
      banner.hidden = !log.offline && (log.allKept || Boolean(log.host.send));
      banner.textContent = say(log.allKept ? "offline" : "not_kept");
      if (log.trouble) reject(log.trouble);
    };
    log.send();
  });
}

async function main(display) {
  const host = HOSTS[HOST];
  const link = await host.parameters();
  document.getElementById("pilot").hidden = !("pilot" in link);
  // A part that is given up keeps an element of its own, which is no longer on the page.
  const fresh = () => {
    display.replaceChildren(html("div", { class: "part" }));
    return display.firstChild;
  };
  let log;
  try {
    const part = fresh();
    log = await identify(part, host, link);
    const whole = admit(part, log).then(() => play(part, log)).then(() => farewell(part, log));
    await Promise.race([watch(log), whole]);
  } catch (error) {
    turnAway(fresh(), host, link, log, error instanceof Refusal ? error : new Refusal("went_wrong"));
    if (!(error instanceof Refusal)) throw error;
  }
}

window.STARTED = STUDY.questions.every(({ kind }) => window[PLUGIN_FOR[kind]]) && (HOST !== "jatos" || "jatos" in window);
if (window.STARTED) main(document.getElementById("study"));
