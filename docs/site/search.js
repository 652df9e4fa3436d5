// MkDocs's own search needs a server, and reads a flag's dashes as operators. This finds plain text.
const MOST_SHOWN = 12;
const box = document.getElementById("search");

function entry(section, word) {
  const link = document.createElement("a");
  link.href = section.url;
  link.textContent = section.title;
  const from = Math.max(section.text.toLowerCase().indexOf(word) - 60, 0);
  const paragraph = document.createElement("p");
  paragraph.append(link, document.createElement("br"), `…${section.text.slice(from, from + 180)}…`);
  return paragraph;
}

box.addEventListener("input", () => {
  const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = document.getElementById("found");
  if (!words.length) return found.replaceChildren();
  const holds = (text) => words.every((word) => text.toLowerCase().includes(word));
  const matches = SECTIONS.filter((each) => holds(`${each.title} ${each.text}`));
  matches.sort((one, other) => holds(other.title) - holds(one.title));
  const count = document.createElement("p");
  count.textContent = `Sections that match: ${matches.length}`;
  found.replaceChildren(count, ...matches.slice(0, MOST_SHOWN).map((each) => entry(each, words[0])));
});
