import { statSync } from 'node:fs'
import { hasKind } from '../errors.js'
import { type Captured, SnapshotError, type SnapshotOptions, type Store, snapshot } from '../index.js'
import { safe } from '../server/text.js'
import type { CommonOptions } from './arguments.js'
import { resolveMoment } from './names.js'
import { note, noteTorn, progressBar, suggestion } from './output.js'
import { withAnyStore, withStore } from './store.js'

const MAY_BE_A_MOMENT = /^[\w-]+(@.*)?$/
const SKIPPED = {
  special_file: 'it is a socket, a FIFO or a device',
  git_pointer: 'it would lead git out of a copy of the folder',
  store: 'it is a store',
  sessions: "it holds sessions' folders",
}

interface CaptureOptions {
  gitignore?: boolean
  keep?: boolean
  signal?: AbortSignal
}

export function isFolder(path: string): boolean {
  try {
    return statSync(path).isDirectory()
  } catch {
    return false
  }
}

const noFolder = (path: string, orElse = '') =>
  new SnapshotError('folder_not_found', `There is no folder at ${JSON.stringify(path)}${orElse}. Check the path.`)

/** Call this before opening the store, so that a mistyped path does not create one. */
export function checkFolder(path: string): void {
  if (!isFolder(path)) throw noFolder(path)
}

export const capture = (
  store: Store,
  dir: string,
  { gitignore, keep, signal }: CaptureOptions,
  onSubfolder?: SnapshotOptions['onSubfolder'],
) =>
  snapshot(store, dir, {
    gitignore,
    keep,
    signal,
    onProgress: progressBar('Capturing'),
    onSkipped: ({ path, reason }) => note(`Left out ${safe(path)}: ${SKIPPED[reason]}.`),
    onSubfolder,
    onTorn: (path) => noteTorn([path]),
  })

/** The stored files that a seed names. Undefined if it names a folder, which wins over an id. It creates no store. */
async function findStored(seed: string, options: CommonOptions): Promise<Captured | undefined> {
  if (isFolder(seed)) return undefined
  if (!MAY_BE_A_MOMENT.test(seed)) throw noFolder(seed)
  try {
    const { ref, capture, state } = await withStore(options, (store) => resolveMoment(store, seed))
    noteTorn(state?.tornFiles ?? [])
    return { ref, capture }
  } catch (error) {
    if (!hasKind(error, 'snapshot_not_found', 'store_not_found')) throw error
    throw noFolder(seed, ', and no session or snapshot of that name')
  }
}

/** Followed by a folder and a command, this runs the command in that folder. */
const IN_FOLDER = ['sh', '-c', 'cd "$0" && exec "$@"']

function captureSeed(store: Store, dir: string, options: CaptureOptions): Promise<string> {
  return capture(store, dir, options, ({ top, path }) => {
    const flags = options.gitignore ? ['--gitignore'] : []
    const line = suggestion('run', '--seed', top, ...flags, '--', ...IN_FOLDER, `./${path}`)
    note(`git will not work in a copy of a subfolder. If you need it, seed the repository's top: ${line} COMMAND`)
  })
}

/** Opens the store, and finds or captures what `--seed DIR|REF|ID@SEQ` names. */
export async function withSeed<T>(
  options: CommonOptions & CaptureOptions & { seed?: string },
  work: (store: Store, seed: Captured | undefined) => Promise<T>,
): Promise<T> {
  const { seed } = options
  const stored = seed === undefined ? undefined : await findStored(seed, options)
  return withAnyStore(options, async (store) =>
    work(store, stored ?? (seed ? { ref: await captureSeed(store, seed, options) } : undefined)),
  )
}
