// The order of events. A step that the logbook already has is skipped, so a reload resumes.
"use strict";

const RETRY_MS = 1500;
const isPhone = () => matchMedia("(pointer: coarse)").matches && Math.min(screen.width, screen.height) < 600;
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
  const show = async (display) => {
    await showScreen(display, blockName, [opening, whatChanged(rules, before), rulesList(rules, before), ...explanation(rules)], { next: "start" });
    // A browser grants this only just after a press. One that refuses plays in its window.
    if (STUDY.full_screen) await document.documentElement.requestFullscreen?.().catch(() => {});
  };
  const played = trials.map((planned, index) => {
    const progress = (running) =>
      clock ? say("time_left", { n: number(Math.max(Math.ceil(timeLeft() - running), 0)) }) : say("round_of", { n: number(index + 1), total: number(trials.length) });
    // A function, or jsPsych would hand the plugin a copy.
    return unless(() => isOver(planned), { type: rules.sources ? ActiveTrialPlugin : TrialPlugin, context: () => ({ log, planned, focus, blockName, progress }) });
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
    if (!log.slot || log.has("failed") || (codeInLink(link) && (log.session === 1 || whyItEnds(log)))) return log;
    if (await welcomeBack(display, log)) return log;
    rememberCode(null);
  }
}

// Why someone who has finished a session cannot go on to another now, if they cannot.
function whyItEnds(log) {
  if (log.session > STUDY.sessions) return say("already_finished", { code: log.participant });
  return log.opensLater && say("too_soon", { time: log.opensLater.toLocaleString(TEXTS.language) });
}

// Resolves to whether it is the person with that code. A reload at the end of a session comes here,
// so what the last screen offered is offered again.
async function welcomeBack(display, log) {
  const isOver = log.session > STUDY.sessions;
  const session = STUDY.sessions > 1 && paragraph("session_of", { n: number(log.session), total: number(STUDY.sessions) });
  const content = [paragraph("your_code", { code: log.participant }), isOver ? html("p", { class: "warning" }, whyItEnds(log)) : session];
  const isBetween = log.isAfterASession && !whyItEnds(log);
  const buttons = {
    next: "next",
    ...(isBetween && !log.host.send ? { download: "download" } : {}),
    ...(isBetween && (STUDY.completion_url || log.host.leave) ? { leave: "finish" } : {}),
    ...(codeInLink(log.who.link) ? {} : { other: "someone_else" }),
  };
  let pressed;
  while ((pressed = await showScreen(display, say("welcome_back"), content, buttons)) === "download") log.download();
  log.isLeaving = pressed === "leave";
  return pressed !== "other";
}

function requireOpen(log) {
  if (log.has("failed")) throw new Refusal("failed_check");
  if (!log.slot && log.full) throw new Refusal("full");
}

async function visit(display, log) {
  if (!log.isLeaving && !whyItEnds(log)) await admit(display, log);
  if (log.isLeaving || whyItEnds(log)) return farewell(display, log, log.session - 1, whyItEnds(log));
  await play(display, log);
  return farewell(display, log, log.session);
}

// A slot is taken only after consent.
async function admit(display, log) {
  requireOpen(log);
  const link = Object.fromEntries(Object.entries(log.who.link).slice(0, 30).map(([name, value]) => [name.slice(0, 100), String(value).slice(0, 500)]));
  if (!log.has("consent")) {
    const content = [...paragraphs(TEXTS.consent), html("p", { class: "soft" }, say("your_code", { code: log.participant }))];
    const pressed = await showScreen(display, say("title"), content, { next: "agree", decline: "decline", ...(codeInLink(log.who.link) ? {} : { other: "back" }) });
    if (pressed === "other") return new Promise(() => location.reload()); // which asks for the code again
    if (pressed === "decline") {
      log.add(`declined-${randomName()}`);
      throw new Refusal("declined");
    }
    if (!log.run) await patiently(display, () => log.join());
    requireOpen(log);
    if (!log.has("consent")) log.add("consent", { text: TEXTS.consent });
  }
  rememberCode(log.participant); // not sooner, or the next person could inherit a mistyped one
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
      focus.losses += ["blur", "fullscreenexit"].includes(event);
      if (stage.isConnected && !log.trouble) log.add(`${event}-${randomName()}`);
    },
  });
  await jsPsych.run(timeline(log, focus));
  log.add(log.inSession("finished"));
  if (document.fullscreenElement) await document.exitFullscreen();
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
    if (!STUDY.phones && isPhone()) throw new Refusal("phones_refused");
    const part = fresh();
    log = await identify(part, host, link);
    await Promise.race([watch(log), visit(part, log)]);
  } catch (error) {
    turnAway(fresh(), host, link, log, error instanceof Refusal ? error : new Refusal("went_wrong"));
    if (!(error instanceof Refusal)) throw error;
  }
}

window.STARTED = STUDY.questions.every(({ kind }) => window[PLUGIN_FOR[kind]]) && (HOST !== "jatos" || "jatos" in window);
if (window.STARTED) main(document.getElementById("study"));
