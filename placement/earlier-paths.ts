import { lstatSync } from 'node:fs'
import { homedir, tmpdir } from 'node:os'
import { basename, delimiter, dirname, isAbsolute, join, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import { UsageError } from '../errors.js'
import {
  type Command,
  inheritedEnvironment,
  isMountPoint,
  isWithin,
  namespaceObstacle,
  realPathOf,
  statOf,
} from '../process/index.js'
import type { Store } from '../store-adapters/store.js'
import { type Folder, holdsSessions, identityOf, listPaths } from '../workspace/index.js'
import { findMentions } from './mentions.js'
import { isDefaultSessionsFolder, isSystemFolder, type Machine, objectionTo } from './path-rules.js'
import {
  type ImportPointer,
  importPointersIn,
  PointingFiles,
  pythonEnvironmentsOf,
  workspaceLinksIn,
} from './pointing-files.js'
import { type EarlierPath, type Redirection, type Refusal, redirect, type Situation } from './redirect.js'

// Files, variables and command lines name the folders where a copy's files used to be. This gathers the facts about
// those folders, has `redirect` decide on them, and gives back a command that is ready to start.

/** A folder that commands run in. */
export interface Copy {
  readonly store: Store
  readonly folder: Folder
  readonly root: string
  readonly formerRoots: readonly string[]
  /** Changes whenever a capture finds that the files have. */
  readonly version: string
  /** Whether Belay made the folder, so that a repository around it is not the project's. */
  readonly isOwn: boolean
  readonly cover: boolean | undefined
}

/** A command, and the earlier paths at which it will see the copy. */
export type PlacedCommand = Command & { readonly covered: readonly string[] }

/**
 * A command as it must run in a copy. Its `env` is added to this process's, and `mentions` is other text that it will
 * act on. Rejects if it could only run wrongly.
 */
export async function commandIn(copy: Copy | undefined, asked: Command, mentions = ''): Promise<PlacedCommand> {
  const given: Command = { ...asked, env: { ...inheritedEnvironment(), PWD: asked.cwd, ...asked.env } }
  if (!copy) return { ...given, covered: [] }
  const placed = await keptToCopy(copy, given, mentions)
  // git must not find a repository around the copy, by whichever path the copy is entered.
  const ceilings = [...(copy.isOwn ? [copy.root] : []), ...placed.covered].map(dirname).join(delimiter)
  if (!ceilings || 'GIT_CEILING_DIRECTORIES' in asked.env) return placed
  return { ...placed, env: { ...placed.env, GIT_CEILING_DIRECTORIES: ceilings } }
}

async function keptToCopy(copy: Copy, given: Command, mentions: string): Promise<PlacedCommand> {
  const { store, folder, root, cover = true } = copy
  const texts = [given.command, ...given.args, given.cwd, ...Object.values(given.env).map(String)]
  const known = earlierPathsOf(copy)
  // An environment outside the project, as Poetry and conda make them, can have the original installed as editable.
  const isOutside = (environment: string) => ![root, ...known].some((path) => isWithin(environment, path))
  const outside = known.length > 0 ? pythonEnvironmentsOf(given).filter(isOutside).flatMap(importPointersIn) : []
  const mentioned = new Set(findMentions(mentions, [root, ...known]).map(({ folder }) => folder))
  const isPointedAt = (path: string) =>
    folder.pointedAt.includes(path) || mentioned.has(path) || naming(path, outside).length > 0
  const isNamed = (path: string) => isPointedAt(path) || texts.some((text) => text.includes(path))
  // One that leads into the copy as it is needs nothing.
  const paths = known.filter((path) => isNamed(path) && !isWithin(realPathOf(path), root))
  if (paths.length === 0) return { ...given, covered: [] }

  const machine = machineOf(given.env)
  const earlier = await Promise.all(
    paths.map((path) => describe(copy, path, isPointedAt(path), naming(path, outside), machine)),
  )
  const { BELAY_STORE, BELAY_CACHE } = given.env
  const storeFolders = [store.folders.data, store.folders.cache, BELAY_STORE, BELAY_CACHE].filter(isPath)
  const stores = storeFolders.filter(statOf).map(realPathOf)
  const installation = [process.execPath, fileURLToPath(import.meta.url)]
  const { command, covered, mounts } = await decide(given, { root, cover, earlier, stores, installation })
  if (covered.length === 0) return { ...command, covered }

  // Belay removes and rebuilds a session's folder, whoever is running in a fork of it, and that would undo a mount.
  const emptied = earlier
    .filter(({ real, isSessionFolder }) => isSessionFolder && covered.includes(real))
    .map(({ real }) => dirname(real))
    .filter((parent) => statOf(parent) && !isSystemFolder(parent, machine))
  const named = texts.flatMap((text) => findMentions(text, emptied)).map(({ folder, inside }) => join(folder, inside))
  const kept = [...named, ...stores, ...installation, ...machine.commonFolders]
  return { ...command, covered, view: { root, mounts, emptied, kept } }
}

/** An earlier path that a text names, and that a running command which has these paths covered would really reach. */
export function findUncovered(copy: Copy, covered: readonly string[], text: string): string | undefined {
  const { root, cover = true } = copy
  const machine = machineOf(process.env)
  const isElsewhere = (real: string) =>
    !covered.includes(real) && !isWithin(real, root) && !isSystemFolder(real, machine)
  const earlier = cover ? earlierPathsOf(copy).filter((path) => isElsewhere(realPathOf(path))) : []
  return findMentions(text, [root, ...earlier]).find(({ folder }) => folder !== root)?.folder
}

/** A capture remembers the paths that its files name, so a seed from another session has that one's, as a fork does. */
function earlierPathsOf({ folder, root, formerRoots }: Copy): string[] {
  const paths = new Set([...(folder.source?.paths ?? []), ...formerRoots, ...folder.pointedAt])
  return [...paths].filter((path) => path !== root && isPath(path) && resolve(path) === path)
}

const naming = (path: string, pointers: readonly ImportPointer[]) =>
  pointers.filter(({ text }) => findMentions(text, [path]).length > 0).map(({ file }) => file)

/** Trying for a namespace takes a process, so it is left until a command needs one. */
async function decide(command: Command, situation: Omit<Situation, 'obstacle'>): Promise<Redirection> {
  let decided = redirect(command, { ...situation, obstacle: undefined })
  const obstacle = 'mounts' in decided && decided.mounts.length > 0 ? await namespaceObstacle() : undefined
  if (obstacle) decided = redirect(command, { ...situation, obstacle })
  if ('refused' in decided) throw errorFor(decided)
  return decided
}

function errorFor({ refused, because, files }: Refusal) {
  const problem = `would use ${refused} instead of the session's copy, which cannot be shown there: ${because}`
  const anyway = 'with --no-cover or cover: false'
  const message =
    files.length > 0
      ? `${listPaths(files.toSorted())} ${problem}. Leave their folders out of the seed with .belayignore, and ` +
        `out of the environment, and make them again in the session. Or run ${anyway}, to remake them or to accept that.`
      : `The command or its environment ${problem}. Use relative paths, or run it as it is ${anyway}.`
  return Object.assign(new UsageError('uncovered_path', message), { path: refused, files })
}

const isPath = (path: string | undefined): path is string => !!path && isAbsolute(path) && !path.includes('\0')
const withRealPaths = (paths: (string | undefined)[]) =>
  paths.filter(isPath).flatMap((path) => [resolve(path), realPathOf(resolve(path))])

const machineOf = (env: NodeJS.ProcessEnv): Machine => ({
  commonFolders: withRealPaths([homedir(), env.HOME, tmpdir()]),
  // Seldom needed, and a long PATH takes time to resolve.
  get programFolders() {
    return withRealPaths([process.env.PATH, env.PATH].join(delimiter).split(delimiter))
  },
})

async function describe(
  copy: Copy,
  path: string,
  isPointedAt: boolean,
  outsideFiles: readonly string[],
  machine: Machine,
) {
  const { folder, root, version } = copy
  const { files, isKnown, isSessionFolder } = await lastingFacts(copy, path)
  const real = realPathOf(path)
  const found = statOf(real)
  const isVouchedFor = isKnown || isSessionFolder || (!!found && identityOf(real) === folder.source?.identity)
  /** What in a left-out folder would run the original's code. */
  const leadingBack = (part: string) => [
    ...naming(path, importPointersIn(join(real, part))),
    ...workspaceLinksIn(join(real, part), real),
  ]
  const earlier: EarlierPath = {
    path,
    real,
    isPointedAt,
    objection: objectionTo({ spellings: [path, real], found, isVouchedFor }, machine),
    leftBehind(inside) {
      const part = found && inside ? folder.excludedAt(inside) : undefined
      return part && statOf(join(real, part)) && lacks(root, part) ? part : undefined
    },
    namedByFiles: () => (isPointedAt && found ? files.excluded(version) : []),
    liveFiles: (parts) => [...files.live(version), ...outsideFiles, ...parts.flatMap(leadingBack)],
  }
  return { ...earlier, isSessionFolder }
}

/** Whether the copy has nothing of its own at a relative path, nor a link on the way to it. */
function lacks(root: string, part: string): boolean {
  const path = join(root, part)
  try {
    if (realPathOf(dirname(path)) !== dirname(path)) return false
    return !lstatSync(path, { throwIfNoEntry: false }) || isMountPoint(path)
  } catch {
    return false
  }
}

/** What is costly to learn about an earlier path, and is kept for as long as the copy's folder is open. */
interface LastingFacts {
  readonly files: PointingFiles
  /** This store captured or made it, and did not just read of it in an archive. */
  readonly isKnown: boolean
  /** It is, or was, the folder of a session of any store. */
  readonly isSessionFolder: boolean
}

const factsByFolder = new WeakMap<Folder, Map<string, LastingFacts>>()

async function lastingFacts({ store, folder, root }: Copy, path: string): Promise<LastingFacts> {
  const byPath = factsByFolder.get(folder) ?? new Map<string, LastingFacts>()
  factsByFolder.set(folder, byPath)
  const learned = byPath.get(path)
  if (learned) return learned

  const parent = dirname(realPathOf(path))
  const isInEmbeddedStore = basename(parent) === 'sessions' && !!statOf(join(parent, '../belay.db'))
  const [isKnown, isOurs] = await store.retry(() =>
    Promise.all([folder.isKnownPath(path), holdsSessions(store, parent)]),
  )
  const isSessionFolder = isOurs || isInEmbeddedStore || isDefaultSessionsFolder(parent)
  const facts = { files: new PointingFiles(folder, root, path), isKnown, isSessionFolder }
  byPath.set(path, facts)
  return facts
}
