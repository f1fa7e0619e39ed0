import type { AnyEventObject, AnyMachineSnapshot } from 'xstate'
import { hasKind } from '../../errors.js'
import type { Turn } from '../../index.js'

/** The name under which a machine's turn asks for, and is told, events from outside. */
export const EVENT = 'event'

/** XState's own events, such as `xstate.done.actor.pay`, must not be forged. A route is meant to come from outside. */
const isPublic = (type: string) => !type.startsWith('xstate.') || type === 'xstate.route'

const matches = (descriptor: string, type: string) =>
  descriptor === type ||
  descriptor === '*' ||
  (descriptor.endsWith('.*') && `${type}.`.startsWith(descriptor.slice(0, -1)))

export interface Recipient {
  receive(event: AnyEventObject): void
  /** Runs the reaction to an outcome in the journal. */
  react(reaction: () => void): void
}

/** Keeps one question open whenever the machine is in a state that takes events, and says in it which ones. */
export class Listener {
  private asking: { accepts: string; withdrawal: AbortController } | undefined
  private hasBeenDeaf = false

  constructor(
    private readonly turn: Turn,
    private readonly allowed: readonly string[] | undefined,
    private readonly recipient: Recipient,
  ) {}

  get isListening(): boolean {
    return this.asking !== undefined
  }

  follow({ _nodes }: AnyMachineSnapshot): void {
    const descriptors = [...new Set(_nodes.flatMap((node): string[] => node.ownEvents))].filter(isPublic).sort()
    const accepts = this.allowed?.filter((type) => descriptors.some((other) => matches(other, type))) ?? descriptors
    if (accepts.length === 0) this.hasBeenDeaf = true
    // The next question waits for the outcome of this one, which may have been answered just before it was withdrawn.
    if (this.asking && this.asking.accepts !== accepts.join()) this.asking.withdrawal.abort()
    if (!this.asking && accepts.length > 0) this.ask(accepts)
  }

  private ask(accepts: string[]) {
    const withdrawal = new AbortController()
    // XState ignores an event that comes too early. Kept, a second "approve" would approve the next thing too.
    const fresh = this.hasBeenDeaf
    this.hasBeenDeaf = false
    this.asking = { accepts: accepts.join(), withdrawal }
    const settle = (reaction: (outcome: unknown) => void) => (outcome: unknown) =>
      this.recipient.react(() => {
        this.asking = undefined
        reaction(outcome)
      })
    void this.turn.ask(EVENT, { accepts }, { signal: withdrawal.signal, fresh }).then(
      settle((value) => this.pass(value)),
      settle((error) => {
        if (!hasKind(error, 'cancelled')) throw error
      }),
    )
  }

  private pass(value: unknown) {
    const event = (typeof value === 'string' ? { type: value } : value) as AnyEventObject | undefined
    const type: unknown = event?.type
    const isAllowed =
      typeof type === 'string' && type !== '*' && isPublic(type) && this.allowed?.includes(type) !== false
    if (event && isAllowed) this.recipient.receive(event)
    else this.turn.emit('refused', value)
  }
}
