import { statSync } from 'node:fs'
import { SnapshotError, type Store, snapshot } from '../index.js'
import type { CommonOptions } from './arguments.js'
import { resolveMoment } from './names.js'
import { note, progressBar } from './output.js'
import { withAnyStore, withStore } from './store.js'
import { safe } from './text.js'

const MAY_BE_A_MOMENT = /^[\w-]+(@.*)?$/
const SKIPPED = {
  special_file: 'it is a socket, a FIFO or a device',
  git_pointer: 'it points at a repository outside the folder',
  store: 'it is a store',
  sessions: "it holds sessions' folders",
}

export interface Capturing {
  gitignore?: boolean
  keep?: boolean
  signal?: AbortSignal
}

function isFolder(path: string): boolean {
  try {
    return statSync(path).isDirectory()
  } catch {
    return false
  }
}

/** Call it before a store is made. */
export function checkFolder(path: string, orElse = ''): void {
  if (isFolder(path)) return
  throw new SnapshotError('folder_not_found', `There is no folder at ${JSON.stringify(path)}${orElse}. Check the path.`)
}

export const capture = (store: Store, dir: string, { gitignore, keep, signal }: Capturing) =>
  snapshot(store, dir, {
    gitignore,
    keep,
    signal,
    onProgress: progressBar('Capturing'),
    onSkipped: ({ path, reason }) => note(`Left out ${safe(path)}: ${SKIPPED[reason]}.`),
  })

/** Opens the store, and finds or captures what `--seed DIR|REF|ID@SEQ` names. A folder of that name comes first. */
export function withSeed<T>(
  options: CommonOptions & Capturing & { seed?: string },
  work: (store: Store, ref: string | undefined) => Promise<T>,
): Promise<T> {
  const { seed } = options
  if (seed === undefined) return withAnyStore(options, (store) => work(store, undefined))
  if (isFolder(seed) || !MAY_BE_A_MOMENT.test(seed)) {
    checkFolder(seed)
    return withAnyStore(options, async (store) => work(store, await capture(store, seed, options)))
  }
  let isFound = false
  return withStore(options, async (store) => {
    const { ref } = await resolveMoment(store, seed)
    isFound = true
    return work(store, ref)
  }).catch((error: { kind?: string }) => {
    if (!isFound && (error.kind === 'snapshot_not_found' || error.kind === 'store_not_found'))
      checkFolder(seed, ', and no session or snapshot of that name')
    throw error
  })
}
