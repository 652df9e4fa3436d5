// The order of events. A step that the logbook already has is skipped, so a reload resumes.
"use strict";

const PROLIFIC = ["PROLIFIC_PID", "STUDY_ID", "SESSION_ID"];

function loadPlan(slot) {
  return new Promise((onload, onerror) => document.head.append(html("script", { src: `plans/${slot}.js`, onload, onerror })));
}

function timeline(log, parameters, focus) {
  const unless = (isDone, trial) => ({ timeline: [trial], conditional_function: () => !isDone() });
  const once = (step, show) =>
    unless(() => log.done.has(step), { type: ScreensPlugin, show: async (display) => log.add(step, await show(display)) });
  const first = STUDY.conditions[PLAN.order[0]];
  const blocks = Math.max(...PLAN.trials.map((each) => each.block));

  const consent = once("consent", async (display) => {
    const buttons = { next: "I agree to take part", decline: "I do not agree" };
    if ((await showScreen(display, TEXTS.title, paragraphs(TEXTS.consent), buttons)) === "decline") {
      log.add("declined");
      await showScreen(display, "Thank you", html("p", {}, "You will not take part. You may close this window."), {});
    }
    const recruited = Object.fromEntries(PROLIFIC.map((name) => [name, parameters[name]]));
    return { ...recruited, window: [innerWidth, innerHeight], text: TEXTS.consent };
  });
  const steps = [
    consent,
    once("instructions", (display) => instructions(display, first)),
    once("check", async (display) => ({ attempts: await comprehensionCheck(display, first) })),
  ];

  for (const trials of Map.groupBy(PLAN.trials, (each) => JSON.stringify([each.block, each.condition])).values()) {
    const { block, condition } = trials[0];
    const rules = STUDY.conditions[condition];
    const clock = block > 0 && rules.blockSeconds;
    const timeLeft = () => clock - log.total("seconds", (record) => record.block === block);
    const isOver = (trial) => log.done.has(`trial-${trial.trial}`) || log.done.has(`block-${block}`) || (clock && timeLeft() <= 0);
    const name = block ? `Block ${block} of ${blocks}` : "Practice";
    const opening = block ? (block > 1 ? "Take a break if you like. " : "From here on, your points count. ") : "These rounds do not count. ";
    const show = (display) => showScreen(display, name, [html("p", {}, `${opening}The rules now are:`), rulesList(rules), ...explanation(rules)], { next: "Start" });
    steps.push(unless(() => trials.every(isOver), { type: ScreensPlugin, show }));
    trials.forEach((planned, index) => {
      const progress = () => [name, clock ? `${Math.max(Math.ceil(timeLeft()), 0)} s left` : `Round ${index + 1} of ${trials.length}`];
      // A function, or jsPsych would hand the plugin a copy.
      const context = () => ({ log, planned, focus, progress, group: parameters.group });
      steps.push(unless(() => isOver(planned), { type: TrialPlugin, context }));
    });
    if (block) steps.push(once(`block-${block}`, () => ({})));
  }
  return [...steps, once("finished", () => ({})), { type: ScreensPlugin, show: (display) => farewell(display, log) }];
}

async function main(display) {
  if (!window.jsPsychModule) throw new Refusal("A part of this page could not be loaded. Please check the connection, and reload.");
  const parameters = await HOSTS[HOST].parameters();
  // The tab remembers a typed code over a reload, and the next participant's tab does not.
  const participant = (parameters.PROLIFIC_PID || parameters.participant || history.state?.participant || (await askForIdentity(display))).slice(0, 200);
  history.replaceState({ participant }, "");
  const log = new Logbook(participant);
  await log.begin(parameters);
  await loadPlan(log.slot);
  const unrated = log.recall("unrated");
  if (unrated && !log.done.has(`trial-${unrated.trial}`)) log.add(`trial-${unrated.trial}`, unrated);

  const focus = { losses: 0 };
  const jsPsych = initJsPsych({
    display_element: display,
    on_interaction_data_update({ event }) {
      focus.losses += event === "blur";
      if (log.done.has("consent") && !log.done.has("finished")) log.add(`${event}-${Date.now()}`);
    },
  });
  display.replaceChildren();
  await jsPsych.run(timeline(log, parameters, focus));
}

const studyDisplay = document.getElementById("study");
main(studyDisplay).catch((error) => {
  const text = error instanceof Refusal ? error.message : "Something went wrong. Please reload; your answers so far are kept.";
  showScreen(studyDisplay, "Sorry", html("p", { class: "warning" }, text), {});
  if (!(error instanceof Refusal)) throw error;
});
