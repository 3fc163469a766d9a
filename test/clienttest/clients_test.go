package clienttest_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

// client is a program, set up as its page under docs/clients says.
type client struct {
	// ask runs the program once, and returns what it prints.
	ask func(u *user, m message) string
	// read returns a call of the client's tool that reads a file.
	read func(path string) call
	// printsReasoning says that ask returns the reasoning too.
	printsReasoning bool
	// namesConversations says that its requests have an id for their conversation.
	namesConversations bool

	// windowFor returns the context length with which the client compacts a conversation of so many tokens.
	windowFor func(tokens int) int
	// asksForSummary is text that only its request for a summary has.
	asksForSummary string
	// asksForTitle is the same for its request for a title, if it makes one.
	asksForTitle string
	// summaryMiss is the difference that explain must name for the request for a summary.
	// It is empty if that request must hit.
	summaryMiss string
}

var clients = map[string]client{
	"claude": {
		ask:                (*user).claude,
		namesConversations: true,
		read: func(path string) call {
			return call{"Read", []argument{{"file_path", path}, {"limit", 500}}}
		},
		windowFor:      func(tokens int) int { return tokens + 33000 },
		asksForSummary: "create a detailed summary",
	},
	"codex": {
		ask:                (*user).codex,
		namesConversations: true,
		read: func(path string) call {
			return call{"exec_command", []argument{{"cmd", "cat " + path}, {"login", false}}}
		},
		windowFor:      func(tokens int) int { return tokens * 10 / 9 },
		asksForSummary: "CONTEXT CHECKPOINT COMPACTION",
		summaryMiss:    "tools_removed",
	},
	"opencode": {
		ask:                (*user).opencode,
		namesConversations: true,
		printsReasoning:    true,
		read: func(path string) call {
			return call{"read", []argument{{"filePath", path}, {"limit", 500}}}
		},
		windowFor:      func(tokens int) int { return tokens + opencodeOutput },
		asksForSummary: "context summarization agent",
		asksForTitle:   "You are a title generator",
		summaryMiss:    "history_shortened",
	},
	"ai-sdk-openai":          aiSDK("openai"),
	"ai-sdk-openai-no-store": aiSDK("openai-no-store"),
	"ai-sdk-compatible":      aiSDK("compatible"),
	"ai-sdk-anthropic":       aiSDK("anthropic"),
}

const smallInstructions = "You help with files. Use a tool only if the request needs one."

func (u *user) claude(m message) string {
	c := command{
		program: filepath.Join(u.bin, "claude"),
		args:    []string{"-p", "--model", "terrace", "--permission-mode", "acceptEdits"},
		env: []string{
			"ANTHROPIC_BASE_URL=" + u.url,
			"ANTHROPIC_API_KEY=none",
			"CLAUDE_CODE_MAX_CONTEXT_TOKENS=" + strconv.Itoa(u.window),
			"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
		},
		stdin: m.text,
	}
	if m.resume {
		c.args = append(c.args, "--continue")
	}
	if m.image != "" {
		// Without a terminal, an image can be pasted only as a block of a JSON message.
		c.args = append(c.args, "--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
		text, _ := json.Marshal(m.text)
		c.stdin = fmt.Sprintf(`{"type": "user", "message": {"role": "user", "content": [`+
			`{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": %q}}, {"type": "text", "text": %s}]}}`+"\n",
			base64.StdEncoding.EncodeToString(u.read(m.image)), text)
	}
	if u.small {
		c.args = append(c.args, "--system-prompt", smallInstructions, "--tools", "Read", "--disable-slash-commands")
		c.env = append(c.env, "MAX_THINKING_TOKENS=0")
	}
	return u.run(c)
}

func (u *user) codex(m message) string {
	config := `model = "terrace"
model_provider = "terrace"
model_context_window = ` + strconv.Itoa(u.window) + `
sandbox_mode = "danger-full-access"
`
	if u.small {
		instructions := filepath.Join(u.home, "instructions.md")
		u.write(instructions, smallInstructions)
		config += `model_instructions_file = "` + instructions + `"
model_reasoning_effort = "none"
include_permissions_instructions = false
include_environment_context = false
skills.include_instructions = false
tools.experimental_request_user_input.enabled = false
features = { multi_agent = false, goals = false, view_image = false }
`
	}
	u.write(filepath.Join(u.home, ".codex", "config.toml"), config+`
[model_providers.terrace]
name = "Terrace"
base_url = "`+u.url+`/v1"
wire_api = "responses"
`)
	args := []string{"exec", "--skip-git-repo-check"}
	if m.resume {
		args = append(args, "resume", "--last")
	}
	args = append(args, m.text)
	if m.image != "" {
		args = append(args, "--image", m.image)
	}
	return u.run(command{program: filepath.Join(u.bin, "codex"), args: args})
}

// opencodeOutput is the longest reply that OpenCode is told to ask for.
const opencodeOutput = 8192

func (u *user) opencode(m message) string {
	u.write(filepath.Join(u.home, ".config", "opencode", "opencode.json"), fmt.Sprintf(`{
  "model": "terrace/terrace",
  "provider": {
    "terrace": {
      "npm": "@ai-sdk/openai-compatible",
      "options": {"baseURL": "%s/v1", "apiKey": "none"},
      "models": {
        "terrace": {
          "limit": {"context": %d, "output": %d},
          "modalities": {"input": ["text", "image"], "output": ["text"]}
        }
      }
    }
  }
}`, u.url, u.window, opencodeOutput))
	args := []string{"run", "--thinking"}
	if m.resume {
		args = append(args, "--continue")
	}
	if m.image != "" {
		args = append(args, "--file", m.image)
	}
	return u.run(command{
		program: filepath.Join(u.bin, "opencode"),
		args:    args,
		env:     []string{"OPENCODE_DISABLE_MODELS_FETCH=1", "OPENCODE_DISABLE_AUTOUPDATE=1"},
		stdin:   m.text,
	})
}

// aiSDK is the agent in testdata/agent.mjs, with one of its providers.
func aiSDK(provider string) client {
	return client{
		ask: func(u *user, m message) string { return u.aiSDK(provider, m) },
		read: func(path string) call {
			return call{"read", []argument{{"path", path}, {"lines", 500}}}
		},
		printsReasoning: true,
		windowFor:       func(tokens int) int { return tokens * 10 / 8 },
		asksForSummary:  "Summarise the conversation",
	}
}

func (u *user) aiSDK(provider string, m message) string {
	// Node looks for packages beside the script.
	script := filepath.Join(u.home, "agent.mjs")
	if _, err := os.Stat(script); err != nil {
		u.write(script, string(u.read("testdata/agent.mjs")))
		check(u.t, os.Symlink(filepath.Dir(u.bin), filepath.Join(u.home, "node_modules")))
	}
	options, _ := json.Marshal(map[string]any{
		"provider":      provider,
		"baseURL":       u.url + "/v1",
		"contextLength": u.window,
		"thinking":      !u.small,
		"text":          m.text,
		"image":         m.image,
		"resume":        m.resume,
		"stream":        !m.unstreamed,
	})
	return u.run(command{program: "node", args: []string{script, string(options)}})
}
