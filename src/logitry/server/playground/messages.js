import { button, byId, element } from "./dom.js";

export function addMessage(role, content, changed) {
  const roles = ["system", "user", "assistant"].map((name) => element("option", { selected: name === role }, name));
  const field = element("textarea", { rows: 2, value: content, ariaLabel: "Message" });
  const remove = () => {
    row.remove();
    byId("add-message").focus();
    changed();
  };
  const row = element(
    "div",
    { className: "message" },
    element("select", { ariaLabel: "Role" }, ...roles),
    field,
    button("×", remove, { ariaLabel: "Remove this message" }),
  );
  byId("messages").append(row);
  changed();
  return field;
}

export const readMessages = () =>
  [...byId("messages").children].map(({ children: [role, content] }) => ({ role: role.value, content: content.value }));
