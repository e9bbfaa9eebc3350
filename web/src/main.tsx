import "./ui";
import { createRoot } from "react-dom/client";
import { App } from "./app/App";
import { connect } from "./host";
import { language } from "./i18n";

document.documentElement.lang = language;
connect();
const root = document.getElementById("root");
if (root) createRoot(root).render(<App />);
