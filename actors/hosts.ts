/** Providing a statechart is costly, so each is provided once, and its actions find here whom they act for. */
export class Hosts<Host> extends WeakMap<object, Host> {
  of({ self }: { self: object }): Host {
    return this.get(self) as Host
  }
}
