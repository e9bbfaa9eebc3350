import { strings } from "../i18n";

export const t = strings(
  {
    close: "Close",
    copy: "Copy",
    copied: "Copied",
    image: "Image",
    working: "Working",
    moreLines: (count: number) => `Show ${count} more ${count === 1 ? "line" : "lines"}`,
  },
  {
    close: "关闭",
    copy: "复制",
    copied: "已复制",
    image: "图片",
    working: "处理中",
    moreLines: (count) => `再显示 ${count} 行`,
  },
);
