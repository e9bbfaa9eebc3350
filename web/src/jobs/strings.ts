import { strings } from "../i18n";

export const t = strings(
  {
    jobs: "Jobs",
    empty: "No jobs",
    emptyHint: "Dev servers, watchers and terminals that the model leaves running appear here.",
    running: "running",
    ended: "ended",
    stop: "Stop",
    output: "Output",
    silent: "It has printed nothing.",
    cut: "Earlier output is not shown.",
    type: "Type a line",
    send: "Send",
    logged: "What you type is logged, and the model is told. Type no password.",
    remote: "These addresses are on the Host's machine.",
  },
  {
    jobs: "后台作业",
    empty: "没有后台作业",
    emptyHint: "模型留在后台运行的开发服务器、监视器和终端会显示在这里。",
    running: "运行中",
    ended: "已结束",
    stop: "停止",
    output: "输出",
    silent: "还没有任何输出。",
    cut: "更早的输出未显示。",
    type: "输入一行",
    send: "发送",
    logged: "输入的内容会写入日志并告知模型。请勿输入密码。",
    remote: "这些地址位于 Host 所在的机器上。",
  },
);
