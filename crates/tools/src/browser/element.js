// Runs in the page, on the node of a reference, and readies it for an action. It returns the element to
// go on with, null if the node is gone, true if the action is complete, or the reason why it cannot be done.
// biome-ignore lint/correctness/noUnusedVariables: Chromium calls it.
function ready(action, text) {
  const element = this.nodeType === Node.ELEMENT_NODE ? this : (this.parentElement ?? this.parentNode?.host);
  if (!this.isConnected || !element) return null;
  if (element.matches(":disabled")) return "is disabled";

  const reveal = (it) => it.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
  const announce = () => {
    for (const type of ["input", "change"]) element.dispatchEvent(new Event(type, { bubbles: true }));
    return true;
  };

  function obstacle(target) {
    reveal(target);
    const size = (box) => Math.hypot(box.width, box.height);
    const [box] = [...target.getClientRects()].sort((one, other) => size(other) - size(one));
    if (!box?.width || !box.height) return "is not visible";
    const root = target.getRootNode();
    const hit = root.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
    if (!hit) return "is out of view";
    for (let node = hit; node; node = node.assignedSlot ?? node.parentNode ?? node.host) {
      if (node === target || node.control === target) return null;
    }
    return hit === root.host ? null : `is covered by a <${hit.localName}>`;
  }

  if (action === "click") {
    if (element.localName === "option" && element.closest("select")) {
      return "is an option: choose it with BrowserType on its list";
    }
    // A styled checkbox is often hidden, and its label drawn in its place.
    return [element, ...(element.labels ?? [])].find((it) => !obstacle(it)) ?? obstacle(element) ?? element;
  }

  if (action === "type" && element.localName === "select") {
    const options = [...element.options].filter((it) => !it.matches(":disabled"));
    const option =
      options.find((it) => it.label.trim() === text.trim()) ?? options.find((it) => it.value === text);
    if (!option) return "has no such option to choose";
    element.focus();
    option.selected = !(element.multiple && option.selected);
    return announce();
  }

  const type = element.localName === "input" ? element.type : "";
  if (action === "type") {
    const isField =
      element.matches("input, textarea") && !/button|submit|reset|image|check|radio|file/.test(type);
    if (!isField && !element.isContentEditable) return "takes no text";
    if (element.readOnly) return "is read-only";
  }
  reveal(element);
  let focusable = element;
  while (focusable.parentElement?.isContentEditable) focusable = focusable.parentElement;
  focusable.focus();
  if (focusable.getRootNode().activeElement !== focusable) return "cannot take the focus";
  if (action !== "type") return element;

  // These take no typed text. The prototype's setter is the one that frameworks notice.
  if (/date|time|month|week|color|range/.test(type)) {
    const trial = element.cloneNode();
    trial.value = text;
    if (trial.value !== text.toLowerCase() && trial.value !== text)
      return `takes no such ${type}; use HTML's format`;
    Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value").set.call(element, text);
    return announce();
  }
  if (element.select) element.select();
  else getSelection().selectAllChildren(element);
  return element;
}
