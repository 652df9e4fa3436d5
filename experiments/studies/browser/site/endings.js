// Every way that a visit can end. Each says what to do next.
"use strict";

const SLOW_SAVE_MS = 5000;
// After these, a reload may go on with the same participant.
const PASSING = ["other_window", "went_wrong", "no_channel", "refused", "server_full", "forgotten"];

// A tab remembers a typed code over a reload, until its visit ends.
const rememberCode = (participant) => history.replaceState(participant ? { participant } : null, "");

// Resolves once the participant has downloaded, if `until` has not resolved first.
async function offerDownload(display, log, content, until = new Promise(() => {})) {
  const pressed = await Promise.race([showScreen(display, say("last_step"), content, { download: "download" }), until]);
  if (pressed === "download") log.download();
  return pressed === "download";
}

// The last screen. Its button leaves for the recruiter's site or, in a lab, for the next person.
async function lastScreen(display, host, link, title, content, { finished, why, download }) {
  const safe = Object.fromEntries(Object.entries(link).map(([name, value]) => [name, encodeURIComponent(value)]));
  const address = "pilot" in link ? "" : filledIn((finished ? STUDY.completion_url : STUDY.return_url) ?? "", safe);
  const leaves = address || host.leave;
  const wasTyped = !codeInLink(link);
  const buttons = { ...(leaves ? { leave: "finish" } : wasTyped ? { again: "next_person" } : {}), ...(download ? { download: "download" } : {}) };
  rememberCode(null);
  const closing = html("p", { class: "soft" }, say("may_close"));
  while ((await showScreen(display, title, [...content, !leaves && !wasTyped && closing], buttons)) === "download") download();
  if (host.leave) {
    host.leave(address, finished, why);
    if (!address && !finished) showScreen(display, title, [...content, closing], {});
  } else if (address) location.assign(address);
  else location.reload();
}

// After `session`. Whoever comes back to this screen gets a `notice` of why.
async function farewell(display, log, session, notice) {
  const hasScore = [...log.steps].some(([step, each]) => step.startsWith("trial") && each.session === session);
  const content = [
    notice && html("p", { class: "warning" }, notice),
    ...(session === STUDY.sessions ? paragraphs(TEXTS.debrief) : [paragraph("come_back", { n: number(session + 1) })]),
    hasScore && html("p", {}, html("b", {}, say("you_scored", { amount: points(log.scoreIn(session)) }))),
  ];
  const noting = (key) => [...content, html("p", { id: "ending" }, say(key))];
  const leave = (title, key, download) => lastScreen(display, log.host, log.who.link, say(title), noting(key), { finished: true, download });
  if (!log.host.send) {
    if (!log.isDownloaded) await offerDownload(display, log, noting("please_download"));
    return leave("last_step", "please_download", () => log.download());
  }
  const saved = (async () => {
    while (!(await log.isSaved())) await pause(1000);
    return "saved";
  })();
  showScreen(display, say("saving"), noting("keep_open"), {});
  if ((await Promise.race([saved, pause(SLOW_SAVE_MS)])) !== "saved" && (await offerDownload(display, log, noting("not_all_sent"), saved))) {
    await Promise.race([saved, leave("last_step", "not_all_sent", () => log.download()).then(() => new Promise(() => {}))]);
  }
  return leave("all_done", "saved");
}

async function turnAway(display, host, link, log, refusal) {
  const { key, message } = refusal;
  const content = [html("p", { class: key === "declined" ? "" : "warning" }, message)];
  if (!PASSING.includes(key)) {
    if (log) await Promise.race([log.send(), pause(SLOW_SAVE_MS)]);
    const title = say(key === "declined" ? "thank_you" : "sorry");
    return lastScreen(display, host, link, title, [...content, paragraph("what_to_do")], { finished: false, why: key });
  }
  const isUnsaved = log?.records.length > 0 && ["refused", "server_full", "forgotten"].includes(key);
  if (key !== "other_window") content.push(paragraph(isUnsaved ? "not_all_sent" : "what_to_do"));
  const buttons = { ...(isUnsaved ? { download: "download" } : {}), again: "reload", ...(host.leave && key !== "other_window" ? { leave: "finish" } : {}) };
  let pressed;
  while ((pressed = await showScreen(display, say("sorry"), content, buttons)) === "download") log.download();
  if (pressed !== "leave") return location.reload();
  host.leave("", false, key);
  showScreen(display, say("sorry"), [...content, html("p", { class: "soft" }, say("may_close"))], {});
}
