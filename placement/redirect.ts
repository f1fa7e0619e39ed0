import { join, relative } from 'node:path'
import { type Command, isWithin, type Mount } from '../process/index.js'
import { findMentions, type Mention, repoint } from './mentions.js'

// Decides how a command is kept from the places where its files used to be. Pure.
//
// There are two ways. To *repoint* is to put the copy's path in the place of an earlier one, in the command's text.
// To *cover* is to mount the copy at the earlier path, which also works for the paths that files hold.

/** A path at which a copy's files once were. */
export interface EarlierPath {
  readonly path: string
  /** Where its links lead now. */
  readonly real: string
  /** Whether a file names it: one in the copy, or in a Python environment that the command would use. */
  readonly isPointedAt: boolean
  /** Why it must not lead to the copy, if so. */
  readonly objection: string | undefined
  /** If a relative path leads into something that only the earlier folder has, such as an ignored `.venv`, that. */
  leftBehind(inside: string): string | undefined
  /** The excluded paths in it that the copy's files name. */
  namedByFiles(): readonly string[]
  /** The files that would make a tool use it, counting those in these parts that were left behind. */
  liveFiles(leftBehind: readonly string[]): readonly string[]
}

export interface Situation {
  readonly root: string
  readonly earlier: readonly EarlierPath[]
  /** Belay's own folders, which a nested `belay` must still reach and write to. */
  readonly stores: readonly string[]
  /** Where Belay and Node are installed. */
  readonly installation: readonly string[]
  /** With false, there is no namespace and no refusal, and a command line means what it says. */
  readonly cover: boolean
  /** Why there can be no namespace, if so. */
  readonly obstacle: string | undefined
}

export interface Redirection {
  readonly command: Command
  readonly covered: readonly string[]
  readonly mounts: readonly Mount[]
}

export interface Refusal {
  readonly refused: string
  readonly because: string
  readonly files: readonly string[]
}

/** Which part of a command a text is. A script is the word after `-c`. */
type Role = 'variable' | 'cwd' | 'word' | 'script'

/** A way in which the command still leads to an earlier path after repointing. */
interface Use {
  readonly earlier: EarlierPath
  readonly leftBehind?: string
  /** The copy's path would need quotes here, so it could not be put in. */
  readonly needsQuotes?: boolean
}

/** A path that can stand in a script or a list without quotes. */
const PLAIN = /^[\p{L}\p{N}_./+@%-]+$/u
const SCRIPT_OPTION = /^-\w*c$/

export function redirect(given: Command, situation: Situation): Redirection | Refusal {
  const { command, uses } = repointCommand(given, situation)
  const mounts: Mount[] = []
  const covered = new Set<string>()
  for (const earlier of situation.cover ? situation.earlier : []) {
    const itsUses = uses.filter((use) => use.earlier === earlier)
    if (itsUses.length === 0 && !earlier.isPointedAt) continue
    const leftBehind = [...new Set(itsUses.flatMap((use) => use.leftBehind ?? []))]
    const because = earlier.objection ?? situation.obstacle
    if (because) {
      const files = earlier.liveFiles(leftBehind)
      if (files.length > 0 || itsUses.some((use) => use.needsQuotes)) return { refused: earlier.path, because, files }
    } else if (!covered.has(earlier.real)) {
      covered.add(earlier.real)
      const named = uses.flatMap((use) => (use.earlier.real === earlier.real && use.leftBehind) || [])
      mounts.push(...mountsOver(earlier.real, named, situation))
    }
  }
  return { command, covered: [...covered], mounts }
}

function repointCommand(given: Command, situation: Situation): { command: Command; uses: Use[] } {
  const { root, earlier } = situation
  // The copy may lie inside an earlier path, and naming the copy is no mention of that.
  const folders = [root, ...earlier.map(({ path }) => path)]
  const uses: Use[] = []

  function rewrite(text: string, role: Role): string {
    const repointed: Mention[] = []
    for (const mention of findMentions(text, folders)) {
      const fate = fateOf(mention, role, situation)
      if (fate === 'repoint') repointed.push(mention)
      else if (fate !== 'ignore') uses.push(fate)
    }
    return repoint(text, repointed, root)
  }

  const env = { ...given.env }
  for (const [name, value] of Object.entries(env)) {
    if (typeof value === 'string' && !mustStay(name, value, situation)) env[name] = rewrite(value, 'variable')
  }
  const command = rewrite(given.command, 'word')
  const args = given.args.map((arg, i) => rewrite(arg, SCRIPT_OPTION.test(given.args[i - 1] ?? '') ? 'script' : 'word'))
  return { command: { command, args, cwd: rewrite(given.cwd, 'cwd'), env }, uses }
}

/** `_` only tells what the shell ran last, and a nested `belay` finds its store by the XDG variables. */
const mustStay = (name: string, value: string, { stores }: Situation) =>
  name === '_' || (name.startsWith('XDG_') && stores.some((store) => isWithin(store, value)))

function fateOf(mention: Mention, role: Role, situation: Situation): 'ignore' | 'repoint' | Use {
  const { root, cover, obstacle } = situation
  const earlier = situation.earlier.find(({ path }) => path === mention.folder)
  if (!earlier || earlier.objection) return 'ignore'
  const named = join(earlier.real, mention.inside)
  if (belaysFoldersIn(earlier.real, situation).some((folder) => isWithin(named, folder))) return 'ignore'

  const leftBehind = earlier.leftBehind(mention.inside)
  if (leftBehind) return { earlier, leftBehind }
  if (role !== 'variable' && !cover) return 'ignore'
  // A word may be data, such as a commit message, so it is changed only where there is no other way.
  if ((role === 'word' || role === 'script') && !obstacle) return { earlier }
  const fits = PLAIN.test(root) || (mention.isWhole && role !== 'script' && !root.includes(':'))
  return fits ? 'repoint' : { earlier, needsQuotes: true }
}

const belaysFoldersIn = (path: string, { root, stores }: Situation) =>
  [...new Set([...stores, root])].filter((folder) => folder !== path && isWithin(folder, path))

/** The copy at a real path, and on top of it what must still be reached there. */
function mountsOver(real: string, namedByCommand: readonly string[], situation: Situation): Mount[] {
  const installed = situation.installation.filter((path) => isWithin(path, real)).map((path) => relative(real, path))
  const namedOtherwise = situation.earlier
    .filter((spelling) => spelling.real === real)
    .flatMap((spelling) =>
      [...installed, ...spelling.namedByFiles()].flatMap((path) => spelling.leftBehind(path) ?? []),
    )
  const writable = belaysFoldersIn(real, situation)
  const readOnly = [...new Set([...namedByCommand, ...namedOtherwise])]
    .map((part) => join(real, part))
    .filter((path) => !writable.includes(path))
  return [
    { source: situation.root, target: real },
    ...readOnly.map((path) => ({ source: path, target: path, readOnly: true })),
    ...writable.map((path) => ({ source: path, target: path })),
  ]
}
