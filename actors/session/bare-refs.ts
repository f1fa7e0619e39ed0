import { salvage } from '../../journal/salvage.js'
import type { Store } from '../../store-adapters/store.js'
import { type CaptureId, captureOf, findKept } from '../../workspace/index.js'

/** Keeps the search quick in a large store, for a ref that no journal has. */
const MAX_SEARCHED = 1000

/**
 * The capture that goes with a ref which came alone. Without one, times are guessed and nothing is known of the
 * original's path. So a checkpoint that another process made is looked for: in `firstId`, then in the newest sessions.
 */
export async function findCapture(store: Store, ref: string, firstId?: string): Promise<CaptureId | undefined> {
  let capture = await captureOf(store, ref)
  const isIn = async (id: string) => {
    await salvage(store, id, (event) => {
      if (event.type === 'workspace.checkpointed' && event.ref === ref) capture = event.capture ?? capture
    })
    return capture !== undefined
  }
  if (capture !== undefined || (firstId && (await isIn(firstId))) || (await findKept(store, ref))) return capture
  let searched = 0
  for await (const { id } of store.logs.list()) if (++searched > MAX_SEARCHED || (await isIn(id))) break
  return capture
}
