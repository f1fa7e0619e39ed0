import type { Command } from 'commander'
import { connect, loadState, SessionError, type SessionState, type Store } from '../../index.js'
import { type CommonOptions, examples } from '../arguments.js'
import { resolveId } from '../names.js'
import { note, printJson } from '../output.js'
import { isShell, rigFor, SHELL } from '../rigs.js'
import { withStore } from '../store.js'

export default (command: Command) =>
  command
    .description('End a turn with an "interrupted" error. The session carries on with its next input.')
    .argument('<id>', 'a session id, or the start of one')
    .argument('[turn]', 'the id of an open or queued turn, or the start of one (default: the current turn)')
    .addHelpText('after', examples('belay interrupt 3f9a'))
    .action((name: string, turn: string | undefined, options: CommonOptions) =>
      withStore(options, async (store) => {
        const state = await loadState(store, await resolveId(store, name))
        const unfinished = [state.turn ?? [], state.queue].flat().map(({ turnId }) => turnId)
        // A turn that the journal does not have yet may still be in the mail.
        const turnId = unfinished.find((id) => id.startsWith(turn ?? '')) ?? turn
        await connect(store, state.id).interrupt(turnId)
        const { owner } = state
        const isOwned = state.state !== 'stopped' && !(owner && store.processes.isProvablyDead(owner.process))
        const isOnlyCommand = isShell(state) && unfinished.length === 1 && unfinished[0] === turnId
        if (!isOwned && isOnlyCommand) await endCommand(store, state, turnId)
        if (options.json) return printJson({ sessionId: state.id, turnId })
        if (turnId === undefined) note(`Session ${state.id} has not begun a turn.`)
        else if (!isOwned && !isOnlyCommand)
          note(`The turn ends when a worker or "belay resume" next runs session ${state.id}.`)
      }),
    )

/** No worker comes for a session of `belay run`, and its loop is at hand. */
async function endCommand(store: Store, state: SessionState, turnId: string | undefined) {
  try {
    const session = await rigFor(store, SHELL, state).resumeSession(state.id)
    await session.interrupt(turnId).finally(() => session.shutdown())
  } catch (error) {
    // Whoever took the session first reads the same request from its mail.
    if (!(error instanceof SessionError) || error.kind !== 'session_busy') throw error
  }
}
