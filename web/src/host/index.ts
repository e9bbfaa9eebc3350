export type * from "../../generated/protocol";
export { Codes, HostError, type Method, type Params, type Result } from "./connection";
export { awaitingWorker, call, callAside, connect, link, newId, onNotification, useLink } from "./link";
export { type Query, useQuery } from "./query";
