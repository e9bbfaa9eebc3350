import { CircleAlert } from "lucide-react";
import { Component, type ReactNode } from "react";
import { Empty } from "../ui";
import { t } from "./strings";

/** Keeps one view's bug from blanking the page. */
export class Boundary extends Component<{ children: ReactNode }, { error?: string }> {
  override state: { error?: string } = {};

  static getDerivedStateFromError(error: unknown) {
    return { error: String(error) };
  }

  override render() {
    if (!this.state.error) return this.props.children;
    return (
      <Empty icon={CircleAlert} title={t.broken}>
        {this.state.error}
      </Empty>
    );
  }
}
