package project

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/deepmount/deepmount/internal/host/state"
	"github.com/deepmount/deepmount/internal/tree"
)

// In the tables, a path is relative to the home directory, and "$NAME" is a
// variable's value if it is set.

// toolchainPlaces are shown read-only, whatever PATH says.
var toolchainPlaces = strings.Fields(`
	.asdf .bun/bin .cargo/bin .deno/bin .fnm .ghcup .goenv .jenv .local/lib .nodenv .nvm .opam .pyenv .rbenv .rustup .rvm
	.sdkman/candidates .volta sdk .local/share/fnm .local/share/mise .local/share/pipx .local/pipx .local/share/uv/python
	.local/share/uv/tools .tool-versions .config/git/ignore .config/git/attributes .terminfo /nix/store /opt/rh
	$ASDF_DATA_DIR $CARGO_HOME/bin $CONDA_PREFIX $GOROOT $JAVA_HOME $NVM_DIR $PYENV_ROOT $RUSTUP_HOME $VIRTUAL_ENV $VOLTA_HOME
	$CARGO_HTTP_CAINFO $CURL_CA_BUNDLE $GIT_SSL_CAINFO $NODE_EXTRA_CA_CERTS $PIP_CERT $REQUESTS_CA_BUNDLE $SSL_CERT_DIR $SSL_CERT_FILE`)

// settingsFiles are shown unless they hold a credential, as they often do.
var settingsFiles = strings.Fields(`
	.cargo/config.toml .condarc .config/go/env .config/mise/config.toml .config/pip/pip.conf .config/uv/uv.toml .m2/settings.xml
	.npmrc .pip/pip.conf .yarnrc.yml $CARGO_HOME/config.toml /etc/npmrc /etc/pip.conf`)

// cachePlaces show their content, and take writes that never reach it.
var cachePlaces = strings.Fields(`
	.bun/install/cache .cache/go-build .cache/pip .cache/uv .cache/yarn .cargo/git .cargo/registry .gradle/caches .gradle/wrapper
	.local/share/pnpm/store .m2/repository .npm/_cacache go/pkg/mod
	$CARGO_HOME/git $CARGO_HOME/registry $GOCACHE $GOMODCACHE $GOPATH/pkg/mod $PIP_CACHE_DIR $UV_CACHE_DIR`)

// BuildEtc is what compilers and build tools keep in /etc, as patterns. The profile
// is not here: it would reset PATH in the login shells that agents run commands in.
var BuildEtc = strings.Fields(`
	autoconf bash.bashrc binfmt.d clang cmake erlang gdb gemrc ghc* gradle groovy lsb-release maven mono ocamlfind.conf*
	php ant.conf rubygems sgml vim xml`)

// toolchainVariable matches the names of the variables that are passed on.
var toolchainVariable = regexp.MustCompile(`^(TERM|COLORTERM|TERM_PROGRAM|NO_COLOR|LANG|LANGUAGE|LC_.*|TZ|EDITOR|VISUAL|PAGER|SHELL|CI|` +
	`CC|CXX|CFLAGS|CXXFLAGS|LDFLAGS|PKG_CONFIG_PATH|JAVA_HOME|VIRTUAL_ENV|(?i:(https?|all|no)_proxy|npm_config_.*)|` +
	`GO(ARCH|BIN|CACHE|FLAGS|MODCACHE|NOPROXY|NOSUMDB|OS|PATH|PRIVATE|PROXY|ROOT|SUMDB|TOOLCHAIN)|PYTHON.*|GIT_SSL_CAINFO|` +
	`(ASDF|CARGO|CGO|CONDA|GIT_AUTHOR|GIT_COMMITTER|MISE|NODE|NVM|PIP|PYENV|RBENV|RUSTUP|SSL_CERT|UV|VOLTA)_.*|(CURL|REQUESTS)_CA_BUNDLE)$`)

const secretWords = `(?i)(token|secret|passw|passphrase|credential|_auth\b|auth_?ident|api_?key|_key\b|private_?key)`

var (
	// secretName matches the name of a variable that holds a credential.
	secretName = regexp.MustCompile(secretWords)
	// secretSetting matches a text that sets one, or has a URL with a password. A path
	// such as /src/tokenizer/bin does neither.
	secretSetting = regexp.MustCompile(secretWords + `[\w-]*["']?\s*[=:>]|://[^/@\s]+@`)
)

// private holds the canonical paths of the directories where users keep all sorts.
type private []string

func privatePlaces() private {
	places := private{canonical(home())}
	for _, name := range []string{".aws", ".cache", ".config", ".gnupg", ".local", ".local/share", ".ssh"} {
		places = append(places, canonical(filepath.Join(home(), name)))
	}
	return places
}

// within reports whether one of them is dir, or lies in it.
func (p private) within(dir string) bool {
	return slices.ContainsFunc(p, func(place string) bool { return tree.Within(place, dir) })
}

func canonical(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return path
}

// places returns those in a table that exist.
func places(table []string) (paths []string) {
	for _, entry := range table {
		variable, _, _ := strings.Cut(entry, "/")
		if strings.HasPrefix(entry, "$") && !filepath.IsAbs(os.ExpandEnv(variable)) {
			continue
		}
		if path := from(home(), os.ExpandEnv(entry)); exists(path) && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func harmlessSettings() []string {
	return slices.DeleteFunc(places(settingsFiles), func(file string) bool {
		text, err := os.ReadFile(file)
		return err != nil || secretSetting.Match(text)
	})
}

// programPlaces returns what PATH leads to outside the system's directories: its
// directories, what their symlinks name, and the installation around each.
func programPlaces(p private) (paths []string) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		real, err := filepath.EvalSymlinks(dir)
		if err != nil || !filepath.IsAbs(dir) || slices.Contains([]string{"/usr/bin", "/usr/sbin", "/bin", "/sbin"}, real) {
			continue
		}
		paths = append(paths, installation(filepath.Clean(dir), p), installation(real, p))
		entries, _ := os.ReadDir(dir)
		for _, e := range entries {
			if e.Type() == os.ModeSymlink {
				paths = append(paths, linkedPlaces(filepath.Join(dir, e.Name()), p)...)
			}
		}
	}
	return paths
}

// linkedPlaces follows a program's symlinks one by one, since each must be in sight.
func linkedPlaces(link string, p private) (paths []string) {
	for range 8 {
		target, err := os.Readlink(link)
		if err != nil {
			break
		}
		link = from(filepath.Dir(link), target)
		modules, _, isPackage := strings.Cut(link, "/node_modules/")
		switch dir := filepath.Dir(link); {
		case isPackage:
			paths = append(paths, modules+"/node_modules")
		case filepath.Base(dir) == "bin":
			paths = append(paths, installation(dir, p))
		default:
			paths = append(paths, link)
		}
	}
	return paths
}

// installation returns the directory around one of programs, if that has their
// libraries and is neither a checkout nor a place for all sorts. Else it returns dir.
func installation(dir string, p private) string {
	parent := filepath.Dir(dir)
	hasLibraries := slices.ContainsFunc([]string{"lib", "lib64", "libexec"}, func(name string) bool { return isDir(filepath.Join(parent, name)) })
	if !hasLibraries || exists(parent+"/.git") || p.within(canonical(parent)) {
		return dir
	}
	return parent
}

// gitSettings returns a git config with the user's identity and habits, as they
// hold in the project, and none of their helpers, URLs or keys. It names the files.
func gitSettings(dir string) (config string, files []string) {
	const keys = `^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol|excludesfile|attributesfile)|pull\.rebase|filter\.lfs\..*)$`
	output, _ := exec.Command("git", "-C", dir, "config", "--show-scope", "-z", "--get-regexp", keys).Output() // there may be no git, or no such key
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	var text strings.Builder
	for entry := range slices.Chunk(strings.Split(string(output), "\x00"), 2) {
		// The project's own config is there in the sandbox, and an agent may have written it.
		if scope := entry[0]; scope != "system" && scope != "global" {
			continue
		}
		key, value, _ := strings.Cut(entry[1], "\n")
		dot := strings.LastIndexByte(key, '.')
		text.WriteString("[" + key[:dot] + "]\n\t" + key[dot+1:] + ` = "` + quote(value) + "\"\n")
		if strings.HasSuffix(key, "file") && value != "" {
			files = append(files, state.Resolve(dir, value))
		}
	}
	return text.String(), files
}
