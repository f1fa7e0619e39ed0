import { isWithin } from '../process/index.js'

// Which earlier paths may be made to lead to a copy, and which files go wrong if theirs does not. Pure.

/** Projects and sessions lie in these, so only the folders themselves are the system's. */
const SYSTEM_FOLDERS =
  /^(\/private)?\/(|dev|dev\/shm|home|media|mnt|nix|opt|root|run|run\/user(\/\d+)?|srv|tmp|usr(\/local)?(\/src)?|var(\/(cache|lib|log|run|tmp))?|Users)$/
const SYSTEM_TREES =
  /^(\/private)?\/(boot|etc|proc|sys|nix\/store|System|Library|(usr\/(local\/)?)?(s?bin|lib(32|64|x32|exec)?|etc|include|share))(\/|$)/

export interface Machine {
  /** The home and temporary folders. */
  readonly commonFolders: readonly string[]
  /** The entries of PATH. */
  readonly programFolders: readonly string[]
}

export const isSystemFolder = (path: string, { commonFolders }: Machine) =>
  SYSTEM_FOLDERS.test(path) || SYSTEM_TREES.test(path) || commonFolders.some((folder) => isWithin(folder, path))

/** Where Belay puts sessions' folders unless it is told otherwise, for any user on any system. */
export const isDefaultSessionsFolder = (path: string) => path.endsWith('/belay/sessions')

/** Whether programs look there of their own accord, for settings or for other programs. */
const isSearched = (path: string, { programFolders }: Machine) =>
  /\/(\.|node_modules(\/|$))/.test(path) ||
  programFolders.some((folder) => isWithin(folder, path) || isWithin(path, folder))

export interface PathFacts {
  /** The path as it was recorded, and where its links lead now. */
  readonly spellings: readonly string[]
  /** What is there now. */
  readonly found: { isDirectory(): boolean } | undefined
  /** This store captured it, or it is the very folder that was captured, or it is a session's folder. */
  readonly isVouchedFor: boolean
}

/** Why a path must not show a copy, or undefined if it may. */
export function objectionTo({ spellings, found, isVouchedFor }: PathFacts, machine: Machine): string | undefined {
  if (spellings.some((path) => isSystemFolder(path, machine))) return 'it is a system or home folder'
  if (found && !found.isDirectory()) return 'a file is there'
  if (isVouchedFor) return undefined
  if (found) return 'it came with an imported archive, and something else is there'
  if (!spellings.some((path) => isSearched(path, machine))) return undefined
  return 'it came with an imported archive, and programs or settings are looked for there'
}

const IMPORT_POINTER = /\.(pth|egg-link)$|(^|\/)_[^/]*editable[^/]*\.py$/
export const isImportPointer = (file: string) => IMPORT_POINTER.test(file)

/** Files whose paths a tool follows without checking that they are its own. */
const LIVE = [
  /(^|\/)(pyvenv\.cfg|bin\/activate|conda-meta\/history)$/,
  IMPORT_POINTER,
  /(^|\/)(CMakeCache\.txt|build\.ninja|config\.status|\.qmake\.stash)$|\.la$/,
  /(^|\/)node_modules\/\.bin\/[^/]+$/,
  /(^|\/)(Cargo\.toml|\.cargo\/config(\.toml)?|go\.(mod|work)|\.bundle\/config|\.dart_tool\/package_config\.json)$/,
  // Cargo writes its lists of dependencies for other tools, and does not read these paths back.
  /^(?!(.*\/)?target\/).*\.d$/s,
]
/** Logs, documents and compiled files, which only say where they were made. */
const INERT = /\.(log|md|rst|html|map|pyc|o|a|rlib|rmeta)$/

export const isInert = (file: string) => INERT.test(file)

/** Whether a file that names `folder` would have a tool use that folder. */
export function isLive(file: string, text: string, folder: string): boolean {
  const hasInterpreterThere = text.startsWith(`#!${folder}/`)
  // A Rust program with the path compiled in, which cargo does not build again when the project has moved.
  const isCompiledIn = file.endsWith('.d') && text.includes(`# env-dep:CARGO_MANIFEST_DIR=${folder}`)
  return hasInterpreterThere || isCompiledIn || LIVE.some((kind) => kind.test(file))
}
